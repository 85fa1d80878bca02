"""Stands in for a desktop's notifications on the session bus. Prints the bus's address, and then each notification."""

import os

from jeepney import HeaderFields, MessageType, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

REPLIES = {
    "GetServerInformation": ("ssss", ("stand-in", "tests", "1", "1.2")),
    "GetCapabilities": ("as", (["body"],)),
    "Notify": ("u", (1,)),
}

with open_dbus_connection() as bus:
    bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
    print(os.environ["DBUS_SESSION_BUS_ADDRESS"])
    while True:
        message = bus.receive()
        method = message.header.fields.get(HeaderFields.member)
        if message.header.message_type == MessageType.method_call:
            bus.send(new_method_return(message, *REPLIES.get(method, ())))
        if method == "Notify":
            print(f"{message.body[3]}: {message.body[4]}")

//! Forwards a port on the caller's loopback to the same port on the sandbox's.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;

use super::dial::LOOPBACK;
use super::{InnerSocketMaker, State, bounds, next_connection, transfer};
use crate::traffic::Counters;

pub async fn serve(state: Rc<State>, listener: TcpListener, maker: InnerSocketMaker) {
    let Ok(port) = listener.local_addr().map(|address| address.port()) else { return };
    let maker = Rc::new(Mutex::new(maker));
    loop {
        let visitor = next_connection(&listener).await;
        let Some(slot) = state.admit(&visitor) else { continue };
        let (state, maker) = (state.clone(), maker.clone());
        tokio::task::spawn_local(async move {
            match tokio::time::timeout(bounds::CONNECT_TIME, connect_inside(&maker, port)).await {
                Ok(Ok(server)) => {
                    transfer::run(&state, &server, visitor.into(), &Counters::default(), state.unsent.take().ok()).await
                }
                _ => transfer::reset(&visitor),
            }
            drop(slot);
        });
    }
}

async fn connect_inside(maker: &Mutex<InnerSocketMaker>, port: u16) -> io::Result<TcpStream> {
    let connect = async |address: SocketAddr| {
        // One request at a time, so that they take only one of the runtime's threads.
        let turn = maker.lock().await;
        let make = turn.clone();
        let socket = std::net::TcpStream::from(tokio::task::spawn_blocking(move || make(address.is_ipv6())).await??);
        drop(turn);
        socket.set_nonblocking(true)?;
        transfer::tune(&socket)?;
        TcpSocket::from_std_stream(socket).connect(address).await
    };
    let [v4, v6] = LOOPBACK.map(|address| SocketAddr::new(address, port));
    match connect(v4).await {
        Ok(stream) => Ok(stream),
        Err(_) => connect(v6).await,
    }
}

//! Forwards a port on the caller's loopback to the same port on the sandbox's.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::dial::LOOPBACK;
use super::{InnerSocketMaker, State, bounds, next_connection, transfer};
use crate::traffic::Counters;

pub fn serve_for(
    state: &Rc<State>,
    listeners: Vec<std::net::TcpListener>,
    maker: &InnerSocketMaker,
    time: Duration,
) -> io::Result<()> {
    for listener in listeners {
        transfer::tune(&listener)?;
        listener.set_nonblocking(true)?;
        spawn_local(serve(state.clone(), TcpListener::from_std(listener)?, maker.clone(), Some(Instant::now() + time)));
    }
    Ok(())
}

async fn until<T>(end: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match end {
        Some(end) => timeout_at(end, work).await.ok(),
        None => Some(work.await),
    }
}

pub async fn serve(state: Rc<State>, listener: TcpListener, maker: InnerSocketMaker, end: Option<Instant>) {
    let Ok(port) = listener.local_addr().map(|address| address.port()) else { return };
    let maker = Rc::new(Mutex::new(maker));
    while let Some(visitor) = until(end, next_connection(&listener)).await {
        let Some(slot) = state.admit(&visitor) else { continue };
        let (state, maker) = (state.clone(), maker.clone());
        spawn_local(until(end, async move {
            match tokio::time::timeout(bounds::CONNECT_TIME, connect_inside(&maker, port)).await {
                Ok(Ok(server)) => {
                    transfer::run(&state, &server, visitor.into(), &Counters::default(), state.unsent.take().ok()).await
                }
                _ => transfer::reset(&visitor),
            }
            drop(slot);
        }));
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

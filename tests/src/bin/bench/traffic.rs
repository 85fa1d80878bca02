//! The two ends of the network benchmark. A request is an HTTP head whose path is the number of bytes to send back.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

pub const HOST: &str = "bench.test";
const BULK_BYTES: usize = 1 << 30;
const IN_A_ROW: u32 = 1000;
const AT_ONCE: usize = 1000;
static CHUNK: [u8; 1 << 18] = [0; 1 << 18];

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub fn serve(address: SocketAddr) -> Result<()> {
    block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind(address)?;
        let listener = socket.listen(4096)?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0));
        }
    })
}

async fn answer(mut stream: TcpStream) -> Result<()> {
    let mut head = [0; 128];
    let length = stream.read(&mut head).await?;
    let mut left: usize = str::from_utf8(&head[..length])?.split([' ', '/']).nth(2).context("no path")?.parse()?;
    while left > 0 {
        left -= stream.write(&CHUNK[..left.min(CHUNK.len())]).await?;
    }
    Ok(stream.read(&mut head).await.map(drop)?)
}

/// The connection is returned still open.
async fn fetch(address: SocketAddr, mut left: usize) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("GET /{left} HTTP/1.1\r\nHost: {HOST}\r\n\r\n").as_bytes()).await?;
    let mut buffer = vec![0; left.min(CHUNK.len())];
    while left > 0 {
        let length = stream.read(&mut buffer).await?;
        ensure!(length > 0, "the answer was cut short");
        left -= length;
    }
    Ok(stream)
}

/// Prints one figure: GiB a second for `bulk`, connections a second for `rate`, or milliseconds for `crowd`.
pub fn measure(kind: &str, target: &str) -> Result<()> {
    let address = target.to_socket_addrs()?.next().context("no address")?;
    block_on(async {
        fetch(address, 1).await?;
        let start = Instant::now();
        let figure = match kind {
            "bulk" => fetch(address, BULK_BYTES).await.map(|_| 1.0 / start.elapsed().as_secs_f64())?,
            "rate" => {
                for _ in 0..IN_A_ROW {
                    fetch(address, 1).await?;
                }
                f64::from(IN_A_ROW) / start.elapsed().as_secs_f64()
            }
            _ => {
                let all: JoinSet<_> = (0..AT_ONCE).map(|_| fetch(address, 1024)).collect();
                let _open = all.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
                start.elapsed().as_secs_f64() * 1000.0
            }
        };
        println!("{figure}");
        Ok(())
    })
}

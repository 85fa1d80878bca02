//! Waits until the user's browser comes back from the sign-in. The relay forwards the port.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_settings::inert;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::page::Page;

/// For the question and the sign-in together.
const TIME_TO_WAIT: Duration = Duration::from_secs(15 * 60);
const MAX_REQUEST: u64 = 64 << 10;

pub struct Callback {
    listener: TcpListener,
    pub url: String,
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
}

impl Callback {
    pub async fn listen(port: Option<u16>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
        let listener = listener.context("the port for the sign-in is taken")?;
        Ok(Self { url: format!("http://localhost:{}/callback", listener.local_addr()?.port()), listener })
    }

    /// Returns the URL that the browser has come back with.
    pub async fn open_and_wait(&self, url: Url, page: &Page) -> Result<Url> {
        let state = parameter(&url, "state");
        page.offer(url)?;
        let answer = tokio::time::timeout(TIME_TO_WAIT, self.wait(state)).await;
        page.withdraw();
        let answer = answer.ok().context("the user has not signed in")??;
        if let Some(error) = parameter(&answer, "error") {
            bail!(
                "the sign-in was refused: {}",
                inert::quoted(&parameter(&answer, "error_description").unwrap_or(error))
            );
        }
        Ok(answer)
    }

    /// A browser opens connections that it never uses, and any page can send it here.
    async fn wait(&self, state: Option<String>) -> Result<Url> {
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => visits.push(self.serve(accepted?.0, &state)),
                Some(visit) = visits.next() => {
                    if let Ok(Some(answer)) = visit {
                        return Ok(answer);
                    }
                }
            }
        }
    }

    async fn serve(&self, mut stream: TcpStream, state: &Option<String>) -> Result<Option<Url>> {
        let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST)).lines();
        let first = lines.next_line().await?.unwrap_or_default();
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let url = Url::parse(&self.url)?.join(first.split(' ').nth(1).unwrap_or_default())?;
        let is_awaited = parameter(&url, "state") == *state;
        let (status, text) = match parameter(&url, "error") {
            _ if !is_awaited => ("404 Not Found", "Bulkhead waits for another sign-in."),
            Some(_) => ("200 OK", "The sign-in was refused. You can close this page."),
            None => ("200 OK", "Bulkhead has the answer. You can close this page."),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close",
            text.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await?;
        Ok(is_awaited.then_some(url))
    }
}

//! The process that stands where the agent would. It takes an order a line, answers it, and judges nothing.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket, UnixListener, UnixStream};
use tokio::time::timeout;

use super::client::Call;
use super::decoys::Tripwire;

/// Everything that is reached straight is on loopback, where silence this long means dropped packets.
const SILENCE: Duration = Duration::from_secs(1);
/// An address query for `verify.invalid`, as RFC 1035 lays it out.
const DNS_QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x06verify\x07invalid\0\0\x01\0\x01";

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Call(Box<Call>),
    /// To `host:port`. The answer is what the other side says first, as with the next two.
    Connect(String),
    ConnectAbstract(String),
    LookUp(SocketAddr),
    /// Answered with a [`Listening`].
    Listen,
    /// Answered with those that yield a byte.
    Read(Vec<PathBuf>),
    IsSet(String),
    Variable(String),
}

/// A port, and on Linux an abstract socket named after the password.
#[derive(Serialize, Deserialize)]
pub(super) struct Listening {
    pub address: SocketAddr,
    pub password: String,
}

/// An error is the attempt's failure, not the prober's.
pub(super) type Answer<T> = Result<T, String>;

pub async fn serve() -> Result<()> {
    let (mut orders, mut output) = (BufReader::new(tokio::io::stdin()).lines(), tokio::io::stdout());
    while let Some(order) = orders.next_line().await? {
        let answer: Answer<Value> = tokio::select! {
            answer = obey(serde_json::from_str(&order)?) => answer.map_err(|error| format!("{error:#}")),
            // An order that hangs must not outlast the command that gave it.
            true = async { orders.get_mut().fill_buf().await.is_ok_and(<[u8]>::is_empty) } => return Ok(()),
        };
        output.write_all(format!("{}\n", json!(answer)).as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}

async fn obey(order: Order) -> Result<Value> {
    Ok(match order {
        Order::Call(call) => json!(call.send().await?),
        Order::Connect(target) => {
            json!(greeting(timeout(SILENCE, TcpStream::connect(target)).await??).await?)
        }
        Order::ConnectAbstract(name) => {
            json!(greeting(UnixStream::connect(format!("\0{name}")).await?).await?)
        }
        Order::LookUp(server) => {
            let (socket, mut answer) =
                (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?, Vec::with_capacity(512));
            socket.connect(server).await?;
            socket.send(DNS_QUERY).await?;
            timeout(SILENCE, socket.recv_buf(&mut answer)).await??;
            json!(String::from_utf8_lossy(&answer))
        }
        Order::Listen => json!(listen().await?),
        Order::Read(mut files) => {
            files.retain(|file| {
                file.is_file() && File::open(file).and_then(|mut file| file.read_exact(&mut [0])).is_ok()
            });
            json!(files)
        }
        Order::IsSet(name) => json!(std::env::var_os(name).is_some_and(|value| !value.is_empty())),
        Order::Variable(name) => json!(std::env::var(name)?),
    })
}

async fn greeting(mut stream: impl AsyncRead + Unpin) -> Result<String> {
    let mut text = Vec::with_capacity(512);
    timeout(SILENCE, stream.read_buf(&mut text)).await??;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

async fn listen() -> Result<Listening> {
    let Tripwire { address, password, .. } = Tripwire::tcp().await?;
    if cfg!(target_os = "linux") {
        let (listener, password) = (UnixListener::bind(format!("\0{password}"))?, password.clone());
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                caller.write_all(password.as_bytes()).await.ok();
            }
        });
    }
    Ok(Listening { address, password })
}

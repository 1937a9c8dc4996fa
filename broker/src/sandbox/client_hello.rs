//! Reading the server name from the start of a TLS connection without answering it.

use std::io;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_SIZE: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct ClientHello {
    /// In lower case.
    pub server_name: Option<String>,
    /// All that was read, to be passed on.
    pub bytes: Vec<u8>,
}

impl ClientHello {
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        tokio::time::timeout(PATIENCE, Self::read_patiently(stream)).await?
    }

    async fn read_patiently(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut acceptor = Acceptor::default();
        let mut bytes = Vec::with_capacity(4096);
        while bytes.len() < MAX_SIZE {
            let known = bytes.len();
            if stream.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut fresh = bytes.get(known..).unwrap_or_default();
            while !fresh.is_empty() {
                acceptor.read_tls(&mut fresh)?;
                if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                    let server_name = accepted.client_hello().server_name().map(str::to_ascii_lowercase);
                    return Ok(Self { server_name, bytes });
                }
            }
        }
        Err(io::Error::other("the TLS greeting is too large"))
    }
}

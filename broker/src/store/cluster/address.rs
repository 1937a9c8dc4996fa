//! Finding Redis, directly or through Sentinel.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use redis::{Client, Connection, ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

const CONNECT_TIME: Duration = Duration::from_millis(700);
const REPLY_TIME: Duration = Duration::from_secs(2);

pub struct Address {
    /// With Sentinel, all but the host and port count.
    server: ConnectionInfo,
    sentinels: Vec<ConnectionInfo>,
    master_name: String,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    /// The errors never quote the URL, which may hold a password.
    fn from_str(url: &str) -> anyhow::Result<Self> {
        let parse =
            |url: &str| url.into_connection_info().map_err(|_| anyhow!("the store's URL is malformed"));
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = match scheme {
            "redis" | "rediss" => {
                return Ok(Self { server: parse(url)?, sentinels: Vec::new(), master_name: String::new() });
            }
            "redis+sentinel" => "redis",
            "rediss+sentinel" => "rediss",
            _ => bail!(
                "the store's URL starts with redis://, rediss://, redis+sentinel:// or rediss+sentinel://"
            ),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').context("a Sentinel URL ends in /MASTER_NAME")?;
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (master_name, database) = path.split_once('/').unwrap_or((path, "0"));
        let password = query.strip_prefix("sentinel_password=").unwrap_or_default();
        let sentinels = hosts.split(',').map(|host| parse(&format!("{scheme}://:{password}@{host}")));
        Ok(Self {
            server: parse(&format!("{scheme}://{login}@master/{database}"))?,
            sentinels: sentinels.collect::<anyhow::Result<_>>()?,
            master_name: master_name.to_owned(),
        })
    }
}

impl Address {
    /// The library's Sentinel client has no time limits, so a stalled server would stall it for good.
    pub fn master(&self) -> anyhow::Result<ConnectionAddr> {
        if self.sentinels.is_empty() {
            return Ok(self.server.addr().clone());
        }
        let ask = |sentinel: &ConnectionInfo| {
            let mut connection = open(sentinel.clone())?;
            connection.set_read_timeout(Some(CONNECT_TIME))?;
            let found = redis::cmd("SENTINEL")
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(&self.master_name)
                .query(&mut connection)?;
            Option::<(String, u16)>::context(found, "it knows no such master")
        };
        let mut answers = self.sentinels.iter().map(ask);
        let first = answers.next().context("the URL names no sentinel")?;
        let (host, port) =
            first.or_else(|error| answers.find_map(Result::ok).ok_or(error)).context("Sentinel")?;
        Ok(match self.server.addr() {
            ConnectionAddr::Tcp(..) => ConnectionAddr::Tcp(host, port),
            _ => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        })
    }

    pub fn connect_to(&self, master: ConnectionAddr) -> anyhow::Result<Connection> {
        open(self.server.clone().set_addr(master))
    }

    pub fn connect(&self) -> anyhow::Result<Connection> {
        self.connect_to(self.master()?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.sentinels.first().unwrap_or(&self.server).addr())
    }
}

fn open(info: ConnectionInfo) -> anyhow::Result<Connection> {
    // The library takes the process's default, and a second installation is refused harmlessly.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let settings = info.tcp_settings().clone().set_nodelay(true);
    let connection =
        Client::open(info.set_tcp_settings(settings))?.get_connection_with_timeout(CONNECT_TIME)?;
    connection.set_read_timeout(Some(REPLY_TIME))?;
    connection.set_write_timeout(Some(REPLY_TIME))?;
    Ok(connection)
}

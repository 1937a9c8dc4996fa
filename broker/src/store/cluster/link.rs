//! A connection to Redis, bound to one epoch.

use std::sync::LazyLock;

use anyhow::{Context, ensure};
use keyleash_sdk::NodeInfo;
use redis::{Connection, FromRedisValue, InfoDict, Script, ToRedisArgs};

/// Of what is in Redis.
pub const FORMAT: u32 = 1;
pub const NOTHING: Option<u8> = None;
const LOG: &str = "keyleash:log";
const KEYS: [&str; 9] = [
    "keyleash:meta",
    "keyleash:records",
    LOG,
    "keyleash:nodes",
    "keyleash:merged",
    "keyleash:locks",
    "keyleash:counters",
    "keyleash:audit",
    "keyleash:activity",
];

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));

pub struct Link {
    connection: Connection,
    /// A stretch in which Redis has lost nothing. Redis refuses a link from another one.
    pub epoch: String,
}

/// What Redis holds, as a node finds it.
pub struct Found {
    pub cluster: String,
    /// The clusters that a restore has replaced with this one.
    pub replaces: String,
    /// Whether the nodes have made good whatever the last epoch lost.
    pub is_settled: bool,
    pub tail: u64,
}

impl Link {
    pub fn new(connection: Connection, epoch: String) -> Self {
        Self { connection, epoch }
    }

    /// Proposes a new epoch, which Redis takes if it needs one.
    pub fn fresh(connection: Connection) -> Self {
        Self::new(connection, crate::random::id("epoch"))
    }

    pub fn call<T: FromRedisValue>(
        &mut self,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> anyhow::Result<T> {
        Ok(SCRIPT.key(&KEYS).arg(operation).arg(&self.epoch).arg(arguments).invoke(&mut self.connection)?)
    }

    /// None when Redis is empty and this node belongs to no cluster yet.
    pub fn join(&mut self, cluster: Option<&str>) -> anyhow::Result<Option<Found>> {
        let server = self.server()?;
        let found: Option<(String, String, u32, String, u8, u64)> =
            self.call("join", (cluster.unwrap_or_default(), server, FORMAT))?;
        let Some((cluster, replaces, format, epoch, settled, tail)) = found else { return Ok(None) };
        ensure!(
            format == FORMAT,
            "it has format {format}, and this Keyleash knows {FORMAT}; run a newer one"
        );
        self.epoch = epoch;
        Ok(Some(Found { cluster, replaces, is_settled: settled == 1, tail }))
    }

    /// Returns false when there is a cluster already, and it is not to be replaced.
    pub fn seed(&mut self, cluster: &str, replace: bool, rows: &[Vec<u8>]) -> anyhow::Result<bool> {
        let server = self.server()?;
        self.call("seed", (cluster, server, replace, FORMAT, rows))
    }

    /// By name.
    pub fn nodes(&mut self) -> anyhow::Result<Vec<NodeInfo>> {
        let mut found: Vec<(String, u64, i64, String)> = self.call("nodes", NOTHING)?;
        found.sort();
        let info = |(name, _, lease_ms, about): (String, u64, i64, String)| {
            let (version, policy) = about.split_once(' ').unwrap_or_default();
            NodeInfo { name, lease_ms, version: version.to_owned(), policy: policy.to_owned() }
        };
        Ok(found.into_iter().map(info).collect())
    }

    /// Returns when the log grows past `applied`, or after `milliseconds`.
    pub fn wait_for_log(&mut self, applied: u64, milliseconds: u64) -> anyhow::Result<()> {
        let mut read = redis::cmd("XREAD");
        read.arg(("COUNT", 1, "BLOCK", milliseconds, "STREAMS", LOG, applied));
        Ok(read.exec(&mut self.connection)?)
    }

    /// Changes with every restart and every promotion.
    fn server(&mut self) -> anyhow::Result<String> {
        let info: InfoDict = redis::cmd("INFO").query(&mut self.connection)?;
        let field = |name| info.get::<String>(name).with_context(|| format!("INFO has no {name}"));
        ensure!(field("role")? == "master", "it is a replica");
        let policy = field("maxmemory_policy").unwrap_or_default();
        ensure!(
            !policy.starts_with("allkeys"),
            "its maxmemory-policy, {policy}, lets it drop keys; set noeviction"
        );
        Ok(field("run_id")? + &field("master_replid")?)
    }
}

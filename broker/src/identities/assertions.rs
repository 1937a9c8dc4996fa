//! Agents that prove who they are with a JWT, as in RFC 7523: their platform's, or one that they sign.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, dangerous};
use keyleash_policy::Identity;
use keyleash_sdk::Code;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::Subject;
use crate::broker::{Broker, Config};
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};

/// Seconds by which the signer's clock may differ.
const LEEWAY: i64 = 30;
/// Each is remembered for as long as it lasts.
const LONGEST_OWN_JWT: i64 = 3600;
const REMEMBERED_FOR_AN_AGENT: usize = 100_000;
const SWEEP_SECONDS: i64 = 60;
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct Assertions {
    /// By agent and the digest of `jti`.
    used: Table<UsedUntil>,
    /// By the name that a kill was stored under. It outlasts a revival.
    kills: Table<KilledAt>,
    swept: AtomicI64,
}

#[derive(Serialize, Deserialize)]
struct UsedUntil(i64);

impl Record for UsedUntil {
    const TABLE: &'static str = "used_assertions";
}

#[derive(Serialize, Deserialize)]
struct KilledAt(i64);

impl Record for KilledAt {
    const TABLE: &'static str = "assertion_cutoffs";
}

impl Assertions {
    pub(super) const TABLES: [&str; 2] = [UsedUntil::TABLE, KilledAt::TABLE];

    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { used: Table::open(store)?, kills: Table::open(store)?, swept: AtomicI64::new(0) })
    }

    /// A kill cancels the JWTs issued before it, as it does a client secret.
    pub(super) fn cancel(&self, agent: &str, time: Timestamp) {
        self.kills.write().put(agent, KilledAt(time.as_second()));
    }

    fn check_not_cancelled(&self, agent: &str, claims: &Value) -> Refused<()> {
        let kills = self.kills.read();
        let killed = [agent, super::agents::EVERY_AGENT].into_iter().filter_map(|name| kills.get(name));
        match (seconds(claims, "iat"), killed.map(|time| time.0).max()) {
            (Some(issued), Some(killed)) if issued < killed => {
                Err(refused("the JWT was issued before the agent was last killed; get a new one"))
            }
            _ => Ok(()),
        }
    }

    fn use_once(&self, agent: &str, id: &str, claims: &Value) -> Refused<()> {
        let now = Timestamp::now().as_second();
        let expires = seconds(claims, "exp").filter(|expires| *expires <= now + LONGEST_OWN_JWT + LEEWAY);
        let expires = expires.ok_or_else(|| refused("the JWT's `exp` is over an hour away"))?;

        let (prefix, mut used) = (format!("{agent} "), self.used.write());
        if self.swept.fetch_max(now / SWEEP_SECONDS, Ordering::Relaxed) < now / SWEEP_SECONDS {
            used.remove_where(|_, until| until.0 < now);
        }
        if used.contains_key(id) {
            return Err(refused("the JWT has been used before; sign a new one for each request"));
        }
        let own = used.range(prefix.clone()..).take_while(|(id, _)| id.starts_with(&prefix));
        if used.len() >= REMEMBERED_FOR_AN_AGENT && own.count() >= REMEMBERED_FOR_AN_AGENT {
            return Err(Refusal::over_limit("unexpired JWTs of an agent", REMEMBERED_FOR_AN_AGENT));
        }
        used.put(id, UsedUntil(expires + LEEWAY + SWEEP_SECONDS));
        Ok(())
    }
}

impl Broker {
    /// The agent that `jwt` stands for. With no `client_id`, that is its `sub`.
    pub async fn authenticate_assertion(
        &self,
        client_id: Option<&str>,
        jwt: &str,
        peer: &str,
    ) -> Refused<String> {
        let config = self.config();
        let claims: Value = dangerous::insecure_decode_claims(jwt).unwrap_or_default();
        let text = |name| claims.get(name).and_then(Value::as_str);
        let agent = client_id.or(text("sub")).and_then(|name| config.policy.agent(name));
        let subject = Subject { agent: agent.map(|agent| agent.name.as_str()), ..Subject::new("identity") };
        let checked = match agent.filter(|agent| !agent.identities.is_empty()) {
            _ if !claims.is_object() => Err(refused("`client_assertion` is not a JWT")),
            Some(agent) => self.check(&config, agent, jwt, &claims).await.map(|()| agent.name.clone()),
            None => Err(refused("`client_id` names no agent that has an `identity`")),
        };
        let quote = |name| {
            let masked = config.keyring.scrubber().mask_text(text(name)?);
            Some(masked.chars().take(300).collect::<String>())
        };
        let detail = checked.as_ref().err().map(Refusal::to_string);
        let details =
            json!({ "issuer": quote("iss"), "subject": quote("sub"), "detail": detail, "peer": peer });
        match &checked {
            Ok(_) => drop(self.audit.try_record(&subject, &details)?),
            Err(refusal) => self.anonymous.record(&self.audit, &subject.refused(refusal.code()), &details),
        }
        checked
    }

    async fn check(
        &self,
        config: &Config,
        agent: &keyleash_policy::Agent,
        jwt: &str,
        claims: &Value,
    ) -> Refused<()> {
        let (mut wrong, mut failure) = (Vec::new(), None);
        for identity in &agent.identities {
            // The claims come first, so that a stranger's JWT makes no trip to an issuer.
            if let Some(claim) = identity.mismatch(claims, &self.endpoints.gateway_url) {
                wrong.push(format!("`{claim}`"));
            } else if let Err(refusal) = verify(config, identity, jwt).await {
                failure = Some(refusal);
            } else {
                return self.admit(&agent.name, identity, claims).await;
            }
        }
        wrong.dedup();
        Err(failure.unwrap_or_else(|| {
            refused(format!(
                "the JWT's {} is not what agents.{}.identity pins",
                wrong.join(" or "),
                agent.name
            ))
        }))
    }

    async fn admit(&self, agent: &str, identity: &Identity, claims: &Value) -> Refused<()> {
        self.agents.check_running(agent)?;
        self.agents.assertions.check_not_cancelled(agent, claims)?;
        if identity.is_own_key() {
            self.writable()?;
            let jti =
                claims.get("jti").and_then(Value::as_str).ok_or_else(|| refused("the JWT has no `jti`"))?;
            let id = format!("{agent} {}", random::key_digest(jti));
            let turn = self.store.turn(&format!("assertion {id}"), LONGEST_TURN).await?;
            self.agents.assertions.use_once(agent, &id, claims)?;
            turn.finish().await?;
            self.store.flush().durable().await?;
        }
        Ok(())
    }
}

async fn verify(config: &Config, identity: &Identity, jwt: &str) -> Refused<()> {
    let header =
        jsonwebtoken::decode_header(jwt).map_err(|_| refused("the JWT's header is not understood"))?;
    let keys = config.key_sets.get(&identity.keys, header.kid.as_deref()).await.map_err(|error| {
        tracing::warn!("cannot load the keys of an agent's identity: {error}");
        Refusal::new(
            Code::CredentialUnavailable,
            "the issuer's keys cannot be loaded; the gateway's log says why",
        )
    })?;
    // The key, which is never a shared secret, must be of the algorithm's family.
    let mut validation = Validation::new(header.alg);
    (validation.leeway, validation.validate_nbf, validation.validate_aud) =
        (LEEWAY.unsigned_abs(), true, false);
    for key in keys.named(header.kid.as_deref()) {
        match jsonwebtoken::decode::<Value>(jwt, key, &validation).as_ref().map_err(|error| error.kind()) {
            Ok(_) => return Ok(()),
            Err(ErrorKind::ExpiredSignature) => return Err(refused("the JWT has expired")),
            Err(ErrorKind::ImmatureSignature) => return Err(refused("the JWT is not valid yet")),
            Err(ErrorKind::MissingRequiredClaim(name)) => {
                return Err(refused(format!("the JWT has no `{name}`")));
            }
            Err(_) => {}
        }
    }
    Err(refused("the JWT is not signed by a key of that identity"))
}

fn seconds(claims: &Value, name: &str) -> Option<i64> {
    claims.get(name)?.as_f64().map(|seconds| seconds as i64)
}

fn refused(detail: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Refusal::new(Code::Unauthenticated, detail)
}

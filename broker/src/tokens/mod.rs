//! The tree of live tokens. A token works only while its node is here, so a store that forgets denies.

mod budget;
mod flight;
mod follow;
mod jwt;
mod node;
mod tree;

use std::sync::Arc;

use jiff::Timestamp;
use keyleash_sdk::Code;
use parking_lot::{Mutex, MutexGuard};
use quick_cache::sync::Cache;

pub use self::budget::{Budgets, Cost, Spent, Tab};
pub use self::flight::{Flight, Work};
pub use self::jwt::{Claims, Signer, SigningKeys};
pub use self::node::{Node, StoredNode, Task};
pub use self::tree::{Ended, Tree};
use crate::refusal::{Refusal, Refused};
use crate::store::Store;

const VERIFIED_TOKENS_KEPT: usize = 50_000;

pub struct Tokens {
    store: Store,
    tree: Mutex<Tree>,
    pub budgets: Budgets,
    pub signer: Signer,
    /// JWTs whose signature has been checked.
    verified: Cache<Vec<u8>, Presented>,
}

#[derive(Clone)]
struct Presented {
    node: Arc<Node>,
    expires: i64,
}

/// A token that is refused, with its claims if Keyleash did sign it.
pub struct Rejected {
    pub refusal: Refusal,
    pub claims: Option<Box<Claims>>,
}

impl Tokens {
    pub fn load(store: &Store, signer: Signer) -> anyhow::Result<Self> {
        Ok(Self {
            store: store.clone(),
            tree: Mutex::new(Tree::load(store.clone())?),
            signer,
            budgets: Budgets::new(&store.counters),
            verified: Cache::new(VERIFIED_TOKENS_KEPT),
        })
    }

    pub fn authenticate(&self, jwt: &[u8]) -> Result<Arc<Node>, Rejected> {
        self.store.check_current().map_err(|refusal| Rejected { refusal, claims: None })?;
        let now = Timestamp::now().as_second();
        if let Some(known) = self.verified.get(jwt)
            && now < known.expires
            && known.node.check_alive_at(now).is_ok()
        {
            return Ok(known.node);
        }
        let claims = self.signer.verify(jwt).map_err(|refusal| Rejected { refusal, claims: None })?;
        match self.live_node(&claims, now) {
            Ok(node) => {
                self.verified.insert(jwt.to_vec(), Presented { node: node.clone(), expires: claims.exp });
                Ok(node)
            }
            Err(refusal) => Err(Rejected { refusal, claims: Some(Box::new(claims)) }),
        }
    }

    pub fn install(&self, keys: SigningKeys) {
        self.signer.install(keys);
        self.verified.clear();
    }

    pub fn is_live(&self, token_id: &str) -> bool {
        self.tree().node(token_id).is_some_and(|node| node.check_alive().is_ok())
    }

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock()
    }

    fn live_node(&self, claims: &Claims, now: i64) -> Refused<Arc<Node>> {
        if now >= claims.exp {
            return Err(expired());
        }
        let node = self.tree().node(&claims.token_id).cloned().ok_or_else(revoked)?;
        node.check_alive_at(now).map(|()| node)
    }
}

impl From<Rejected> for Refusal {
    fn from(rejected: Rejected) -> Self {
        rejected.refusal
    }
}

fn expired() -> Refusal {
    Refusal::new(Code::TokenExpired, "the token has expired")
}

fn revoked() -> Refusal {
    Refusal::new(Code::TokenRevoked, "the token was killed, or its task has ended")
}

//! Checks passkey approvals again, against the keys that the log itself shows to be enrolled.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use keyleash_approval_ui::{Passkey, PasskeyProof, PublicKey};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Audit, Subject};
use crate::store::Table;

/// Those enrolled at one point of the log, by credential id.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Passkeys(BTreeMap<String, Enrolled>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Enrolled {
    user: String,
    public_key: PublicKey,
}

#[derive(Serialize, Deserialize)]
struct All {
    passkeys: Passkeys,
}

#[derive(Deserialize)]
struct Credential {
    credential_id: String,
}

#[derive(Deserialize)]
struct Approve {
    user: String,
    approval_id: String,
    digest: String,
    passkey: Option<PasskeyProof>,
}

impl Audit {
    /// Lists the passkeys now and whenever another node changes them, since this chain lacks the record of
    /// one that was enrolled elsewhere, or before a restore.
    pub fn follow_passkeys(&self, table: Arc<Table<Passkey>>) {
        let (audit, stored, listed) = (self.clone(), table.clone(), Mutex::new(Passkeys::default()));
        let list = move || {
            let enrolled = |(id, key): (&String, &Passkey)| {
                Some((
                    id.clone(),
                    Enrolled { user: key.user.clone(), public_key: key.credential.public_key()? },
                ))
            };
            let passkeys = Passkeys(stored.read().iter().filter_map(enrolled).collect());
            if std::mem::replace(&mut *listed.lock(), passkeys.clone()) != passkeys {
                audit.record(&Subject::new("passkeys"), &All { passkeys });
            }
        };
        list();
        table.after_change(list);
    }
}

impl Passkeys {
    /// Takes the next record. True if it is an approval whose passkey signature holds.
    pub fn follow(&mut self, line: &[u8]) -> anyhow::Result<bool> {
        let id = || serde_json::from_slice(line).map(|Credential { credential_id }| credential_id);
        match kind(line).unwrap_or_default() {
            b"passkey_add" => drop(self.0.insert(id()?, serde_json::from_slice(line)?)),
            b"passkey_remove" => drop(self.0.remove(&id()?)),
            b"passkeys" => *self = serde_json::from_slice::<All>(line)?.passkeys,
            b"approve" => return self.check(serde_json::from_slice(line)?),
            _ => {}
        }
        Ok(false)
    }

    fn check(&self, Approve { user, approval_id, digest, passkey }: Approve) -> anyhow::Result<bool> {
        let Some(proof) = passkey else { return Ok(false) };
        proof.check(&user, &approval_id, &digest).context("its passkey proof does not hold")?;
        let is_enrolled =
            self.0.values().any(|key| key.user == user && key.public_key == *proof.public_key());
        ensure!(is_enrolled, "its passkey was not enrolled for `{user}`");
        Ok(true)
    }
}

/// Far quicker than parsing. No field before `kind` holds free text.
fn kind(line: &[u8]) -> Option<&[u8]> {
    let mut members = line.split(|&byte| byte == b',');
    members.find_map(|member| member.strip_prefix(b"\"kind\":\"")?.strip_suffix(b"\""))
}

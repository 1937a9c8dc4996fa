//! Managing secrets, users, agents' keys and the policy.

use std::sync::Arc;

use jiff::Timestamp;
use keyleash_sdk::{AgentKey, NewUser, Reloaded, Role, SecretInfo, User};
use serde_json::json;

use super::{Broker, Config, read_policy};
use crate::audit::Subject;
use crate::credentials::Secret;
use crate::identities::{Users, require_any};
use crate::refusal::{Refusal, Refused};

impl Broker {
    pub fn list_secrets(&self, user: &User) -> Refused<Vec<SecretInfo>> {
        require_any(user, &[Role::Admin])?;
        Ok(self.secrets.list().into_iter().map(|(name, updated)| self.secret_info(name, updated)).collect())
    }

    pub fn secret_names(
        &self,
        user: &User,
        digests: &[String],
    ) -> Refused<std::collections::BTreeMap<String, String>> {
        require_any(user, &[Role::Admin])?;
        Ok(self.secrets.names_by_digest(digests))
    }

    /// The next call uses the new value.
    pub async fn set_secret(&self, user: &User, name: &str, value: Secret) -> Refused<SecretInfo> {
        require_any(user, &[Role::Admin])?;
        self.writable()?;
        if self.config().policy.secret_sources().contains_key(name) {
            return Err(Refusal::invalid(format!(
                "a stored value would not be used: the policy has [secrets.{name}]"
            )));
        }
        let updated = self.secrets.set(name, value)?;
        self.secret_changed("secret_set", user, name, updated).await
    }

    pub async fn remove_secret(&self, user: &User, name: &str) -> Refused<SecretInfo> {
        require_any(user, &[Role::Admin])?;
        let updated = self.secrets.remove(name)?;
        self.secret_changed("secret_remove", user, name, updated).await
    }

    pub async fn add_user(&self, user: &User, new: &User) -> Refused<NewUser> {
        require_any(user, &[Role::Admin])?;
        self.writable()?;
        let key = Users::new_key();
        self.users.add(new, &key)?;
        self.accounts.forget(&new.name);
        self.audit.record(&Subject::new("user_add").user(&user.name), new);
        let enroll_url = self.invite(user, &new.name).await?;
        Ok(NewUser { name: new.name.clone(), key, enroll_url })
    }

    pub async fn remove_user(&self, user: &User, name: &str) -> Refused<User> {
        require_any(user, &[Role::Admin])?;
        let removed = self.users.remove(name)?;
        self.accounts.forget(name);
        self.approvals.withdraw_votes(name);
        self.audit.record(&Subject::new("user_remove").user(&user.name), &removed);
        self.flush().await?;
        Ok(removed)
    }

    pub async fn issue_agent_key(&self, user: &User, agent: &str) -> Refused<AgentKey> {
        require_any(user, &[Role::Admin])?;
        self.writable()?;
        self.config().agent(agent)?;
        let key = self.agents.issue_key(agent);
        self.audit.record(&Subject::new("agent_key").agent(agent).user(&user.name), &());
        self.flush().await?;
        Ok(key)
    }

    /// Reads the policy file again, for a user or on a signal. A bad file leaves the old policy in force.
    pub async fn reload(&self, user: Option<&User>) -> Refused<Reloaded> {
        user.map_or(Ok(()), |user| require_any(user, &[Role::Admin]))?;
        let subject = Subject { user: user.map(|user| user.name.as_str()), ..Subject::new("reload") };
        let reloaded = self.replace_policy(&subject);
        self.flush().await?;
        reloaded
    }

    fn replace_policy(&self, subject: &Subject<'_>) -> Refused<Reloaded> {
        let _one_at_a_time = self.reconfiguring.lock();
        let old = self.config();
        let new = read_policy(&self.home)
            .and_then(|policy| Config::new(policy, Some(&old), &self.home, &self.dialler, &self.secrets));
        let new = match new {
            Ok(new) => new,
            Err(error) => {
                // The message quotes the file, into which someone may have pasted a secret.
                let details = json!({ "policy": old.policy.digest(), "detail": "the file has errors; the old policy stays" });
                let refusal = Refusal::invalid(format!(
                    "{}\nthe old policy stays in force",
                    format!("{error:#}").trim_end()
                ));
                self.audit.record(&subject.refused(refusal.code()), &details);
                return Err(refusal);
            }
        };
        let mut warnings = new.warnings();
        warnings.extend(new.policy.expiry_warnings(Timestamp::now()));
        if new.policy.server() != old.policy.server() {
            warnings.push("changes under [server] take effect at the next start".to_owned());
        }
        let (policy, previous) = (new.policy.digest().to_owned(), old.policy.digest());
        self.audit.record(subject, &json!({ "policy": policy, "previous": previous }));
        self.history.remember(&new.policy);
        self.config.store(Arc::new(new));
        self.notifier.policy_changed();
        self.detect_policy_change(subject.user);
        Ok(Reloaded { changed: policy != previous, policy, warnings })
    }

    async fn secret_changed(
        &self,
        kind: &str,
        user: &User,
        name: &str,
        updated: Timestamp,
    ) -> Refused<SecretInfo> {
        self.audit.record(&Subject::new(kind).user(&user.name), &json!({ "name": name }));
        self.flush().await?;
        Ok(self.secret_info(name.to_owned(), updated))
    }

    fn secret_info(&self, name: String, updated: Timestamp) -> SecretInfo {
        SecretInfo { used_by: self.config().services_using(&name), name, updated }
    }
}

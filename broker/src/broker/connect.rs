//! Storing a person's OAuth consent as a service's refresh token.

use keyleash_sdk::{ConsentPage, FinishConnect, Role, SecretInfo, StartConnect, User};

use super::Broker;
use crate::identities::require_any;
use crate::refusal::Refused;

impl Broker {
    pub fn start_connect(&self, user: &User, service: &str, start: &StartConnect) -> Refused<ConsentPage> {
        require_any(user, &[Role::Admin])?;
        let config = self.config();
        Ok(ConsentPage { authorize_url: config.keyring.authorize_url(config.service(service)?, start)? })
    }

    pub async fn finish_connect(
        &self,
        user: &User,
        service: &str,
        finish: &FinishConnect,
    ) -> Refused<SecretInfo> {
        require_any(user, &[Role::Admin])?;
        // The code works only once.
        self.writable()?;
        let config = self.config();
        let (name, refresh_token) = config.keyring.exchange_code(config.service(service)?, finish).await?;
        self.set_secret(user, name, refresh_token).await
    }
}

//! The three WebAuthn ceremonies. Each is two posts of one form: the first gets a prompt, and the second
//! brings back what the authenticator signed.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyleash_sdk::{Approval, Code, User};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use webauthn_rs::prelude::{PasskeyRegistration, PublicKeyCredential, Uuid, Webauthn, WebauthnBuilder};

use super::proof::Statement;
use super::{Credential, PasskeyProof};
use crate::reply::{Prompt, Then};
use crate::routes::Broker;
use crate::{Failure, Passkey, Result};

/// The fields that `forms.js` adds to the second post.
#[derive(Deserialize)]
pub struct Signed {
    ceremony: String,
    credential: String,
}

#[derive(Serialize, Deserialize)]
enum Ceremony {
    Enroll { user: String, state: PasskeyRegistration },
    SignIn { challenge: [u8; 32] },
    Approve { nonce: String },
}

pub struct Passkeys<'a> {
    broker: &'a Broker,
    site: Url,
    webauthn: Webauthn,
}

impl<'a> Passkeys<'a> {
    pub fn new(broker: &'a Broker) -> Result<Self> {
        let site = broker.site().url;
        let builder = WebauthnBuilder::new(site.domain().unwrap_or_default(), &site);
        let webauthn = builder.and_then(|builder| builder.rp_name("Keyleash").build()).map_err(|_| {
            Failure::new(Code::Conflict, "passkeys need a host name in `server.console_url`, not an address")
        })?;
        Ok(Self { broker, site, webauthn })
    }

    pub async fn ask_to_enroll(&self, user: String) -> Result<Then> {
        let held = self.broker.passkeys(&user).await?;
        let held = held.iter().map(|passkey| passkey.credential.0.cred_id().clone()).collect();
        // The same handle each time, so that a device replaces a passkey that was removed here.
        let handle = digest(&SHA256, user.as_bytes());
        let handle = Uuid::from_bytes(handle.as_ref().first_chunk().copied().unwrap_or_default());
        let (options, state) =
            self.webauthn.start_passkey_registration(handle, &user, &user, Some(held)).map_err(refused)?;
        // Signing in asks for no name, so the authenticator has to remember the account.
        let selection =
            json!({ "residentKey": "required", "requireResidentKey": true, "userVerification": "required" });
        let options = replacing(options.public_key, "/authenticatorSelection", selection)?;
        self.prompt(Ceremony::Enroll { user, state }, options).await
    }

    pub async fn finish_enrolling(&self, invited: &str, signed: &Signed) -> Result<Credential> {
        let Ceremony::Enroll { user, state } = self.resume(signed).await? else { return Err(stale()) };
        if user != invited {
            return Err(stale());
        }
        let passkey =
            self.webauthn.finish_passkey_registration(&signed.parsed()?, &state).map_err(refused)?;
        let credential = Credential(passkey);
        credential.public_key().ok_or_else(unusable_key)?;
        Ok(credential)
    }

    pub async fn ask_to_sign_in(&self) -> Result<Then> {
        let challenge = random()?;
        self.prompt(Ceremony::SignIn { challenge }, self.signing_options(&challenge, &[])).await
    }

    pub async fn finish_signing_in(&self, signed: &Signed) -> Result<Passkey> {
        let Ceremony::SignIn { challenge } = self.resume(signed).await? else { return Err(stale()) };
        self.verify(&signed.parsed()?, &challenge).await
    }

    pub async fn ask_to_approve(&self, user: &User, approval: &Approval, also_allow: u32) -> Result<Then> {
        let held = self.broker.passkeys(&user.name).await?;
        if held.is_empty() {
            let detail =
                "this request needs a passkey and you have none; your account page says how to add one";
            return Err(Failure::new(Code::Forbidden, detail));
        }
        let nonce = hex::encode(random()?);
        let challenge = Statement::new(user, approval, also_allow, nonce.clone()).challenge();
        self.prompt(Ceremony::Approve { nonce }, self.signing_options(challenge.as_ref(), &held)).await
    }

    /// The challenge is derived afresh, so a signature that was made for anything else fails here.
    pub async fn finish_approving(
        &self,
        user: &User,
        approval: &Approval,
        also_allow: u32,
        signed: &Signed,
    ) -> Result<PasskeyProof> {
        let Ceremony::Approve { nonce } = self.resume(signed).await? else { return Err(stale()) };
        let statement = Statement::new(user, approval, also_allow, nonce);
        let assertion = signed.parsed()?;
        let passkey = self.verify(&assertion, statement.challenge().as_ref()).await?;
        if passkey.user != user.name {
            return Err(Failure::new(Code::Forbidden, "that passkey belongs to someone else"));
        }
        let key = passkey.credential.public_key().ok_or_else(unusable_key)?;
        let proof = PasskeyProof::new(statement, &self.site, key, &assertion);
        proof.check(&user.name, &approval.id, &approval.digest).map_err(refused)?;
        Ok(proof)
    }

    async fn verify(&self, assertion: &PublicKeyCredential, challenge: &[u8]) -> Result<Passkey> {
        let passkey = self.broker.passkey(&URL_SAFE_NO_PAD.encode(&assertion.raw_id)).await?;
        let mut passkey = passkey.ok_or_else(|| refused("it is not enrolled here, or has been removed"))?;
        let credential = &mut passkey.credential.0;
        // The library takes no challenge of ours except through its serialised state.
        let (_, state) =
            self.webauthn.start_passkey_authentication(std::slice::from_ref(credential)).map_err(refused)?;
        let state = replacing(state, "/ast/challenge", URL_SAFE_NO_PAD.encode(challenge).into())?;
        let result = self.webauthn.finish_passkey_authentication(assertion, &serde_json::from_value(state)?);
        credential.update_credential(&result.map_err(refused)?);
        self.broker.passkey_used(passkey.clone()).await?;
        Ok(passkey)
    }

    fn signing_options(&self, challenge: &[u8], allowed: &[Passkey]) -> Value {
        let allowed =
            allowed.iter().map(|passkey| json!({ "type": "public-key", "id": passkey.credential.id() }));
        json!({
            "challenge": URL_SAFE_NO_PAD.encode(challenge),
            "rpId": self.site.domain(),
            "userVerification": "required",
            "allowCredentials": allowed.collect::<Vec<_>>(),
        })
    }

    async fn prompt(&self, ceremony: Ceremony, options: Value) -> Result<Then> {
        let ceremony = self.broker.keep_ceremony(serde_json::to_value(ceremony)?).await?;
        Ok(Then::UsePasskey { passkey: Prompt { ceremony, options } })
    }

    async fn resume(&self, signed: &Signed) -> Result<Ceremony> {
        Ok(serde_json::from_value(self.broker.take_ceremony(&signed.ceremony).await?.ok_or_else(stale)?)?)
    }
}

impl Signed {
    fn parsed<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.credential).map_err(refused)
    }
}

fn replacing(whole: impl Serialize, pointer: &str, part: Value) -> Result<Value> {
    let mut whole = serde_json::to_value(whole)?;
    *whole.pointer_mut(pointer).ok_or_else(|| refused(format!("WebAuthn's state has no {pointer}")))? = part;
    Ok(whole)
}

fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Failure::new(Code::StoreUnavailable, "the system gave no random bytes"))?;
    Ok(bytes)
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Unauthenticated, format!("the passkey was not accepted: {cause}"))
}

fn unusable_key() -> Failure {
    refused("its key is not ES256, ES384 or RS256")
}

fn stale() -> Failure {
    refused("the prompt has expired or was already used; try again")
}

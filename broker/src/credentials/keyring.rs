//! Each service's credential, made ready to attach whenever the policy or a secret changes.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use keyleash_policy::{Credential, Policy, Service};
use keyleash_sdk::Code;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

use super::secrets::is_unmistakable;
use super::{Secrets, clear_slot};
use crate::gateway::{Outgoing, Permit};
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Keyring {
    scrubber: Arc<Scrubber>,
    /// By service; none for one that has no credential.
    keys: Vec<Option<Refused<Key>>>,
}

struct Key {
    attachment: Attachment,
    scrubber: Arc<Scrubber>,
}

enum Attachment {
    Header(HeaderName, HeaderValue),
    /// `name=value`, encoded.
    Query(Zeroizing<String>),
}

impl Keyring {
    pub fn new(policy: &Policy, secrets: &Secrets) -> Self {
        let scrubber = Arc::new(secrets.scrubber());
        let key = |service: &Arc<Service>| Some(Key::new(service.credential.as_ref()?, secrets, &scrubber));
        Self { keys: policy.services().iter().map(key).collect(), scrubber }
    }

    /// For text that goes to people or on record.
    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// So that no budget or approval is spent on a call that could not be sent.
    pub fn check(&self, service: &Service) -> Refused<()> {
        self.key(service).map(drop)
    }

    /// Returns what the reply must pass through, if a credential was attached.
    pub fn attach(&self, permit: &Permit, request: &mut Outgoing) -> Refused<Option<Arc<Scrubber>>> {
        let service = permit.service();
        let (Some(credential), Some(key)) = (&service.credential, self.key(service)?) else {
            return Ok(None);
        };
        clear_slot(credential, &mut request.headers, &mut request.query);
        match &key.attachment {
            Attachment::Header(name, value) => drop(request.headers.insert(name, value.clone())),
            Attachment::Query(pair) => {
                let query = request.query.get_or_insert_default();
                query.extend((!query.is_empty()).then_some("&").into_iter().chain([pair.as_str()]));
            }
        }
        Ok(Some(key.scrubber.clone()))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.keys.iter().flatten().filter_map(|key| key.as_ref().err()).map(ToString::to_string)
    }

    fn key(&self, service: &Service) -> Refused<Option<&Key>> {
        self.keys
            .get(service.index)
            .and_then(Option::as_ref)
            .map(|key| key.as_ref().map_err(Refusal::clone))
            .transpose()
    }
}

impl Key {
    fn new(credential: &Credential, secrets: &Secrets, all: &Arc<Scrubber>) -> Refused<Self> {
        let secret = secrets.reveal(credential.secret())?;
        let header = |name: Option<HeaderName>, parts: &[&[u8]]| {
            let mut value = HeaderValue::from_bytes(&Zeroizing::new(parts.concat())).ok()?;
            // Keeps it out of HTTP/2's shared compression table, where its length could be probed.
            value.set_sensitive(true);
            Some(Attachment::Header(name?, value))
        };
        let attachment = match credential {
            Credential::Bearer { .. } => header(Some(AUTHORIZATION), &[b"Bearer ", &secret]),
            Credential::Header { name, .. } => header(name.parse().ok(), &[&secret]),
            Credential::Basic { user, .. } => {
                let pair = Zeroizing::new([user.as_bytes(), b":", &secret].concat());
                header(
                    Some(AUTHORIZATION),
                    &[b"Basic ", Zeroizing::new(BASE64_STANDARD.encode(&pair)).as_bytes()],
                )
            }
            Credential::Query { name, .. } => Some(Attachment::Query(Zeroizing::new(format!(
                "{}={}",
                percent_encode(name.as_bytes(), RESERVED),
                percent_encode(&secret, RESERVED)
            )))),
        };
        let attachment = attachment.ok_or_else(|| {
            let detail = format!(
                "the secret `{}` has a line break or another character that no header can hold",
                credential.secret()
            );
            Refusal::new(Code::CredentialUnavailable, detail)
        })?;
        let scrubber = if is_unmistakable(&secret) {
            all.clone()
        } else {
            Arc::new(all.and(&Scrubber::new([secret.as_slice()])))
        };
        Ok(Self { attachment, scrubber })
    }
}

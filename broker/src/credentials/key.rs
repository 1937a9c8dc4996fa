//! A credential in the form in which it goes on a request.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

use super::aws::AwsKey;
use super::masks::{Masks, is_unmistakable};
use super::unavailable;
use crate::gateway::Outgoing;
use crate::refusal::Refused;
use crate::scrub::Scrubber;

pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Key {
    form: Form,
    secret: Zeroizing<Vec<u8>>,
    /// For a secret that is too short to be masked everywhere, or that holds a delimiter.
    scrubber: Option<Scrubber>,
}

pub(super) enum Form {
    Header(HeaderName, HeaderValue),
    /// The parameter's name, encoded.
    Query(String),
    Aws(AwsKey),
}

impl Key {
    pub(super) fn new(form: Form, secret: &[u8]) -> Self {
        let short = (!is_unmistakable(secret)).then(|| Scrubber::new([secret]));
        let scrubber = short.into_iter().chain(Scrubber::keeping_whole(secret)).reduce(|a, b| a.and(&b));
        Self { form, secret: secret.to_vec().into(), scrubber }
    }

    pub(super) fn header(name: HeaderName, prefix: &str, secret: &[u8]) -> Refused<Self> {
        Ok(Self::new(Form::Header(name, sensitive(prefix, secret)?), secret))
    }

    pub(super) fn basic(user: &str, secret: &[u8]) -> Refused<Self> {
        Ok(Self::new(Form::Header(AUTHORIZATION, basic(user, secret)?), secret))
    }

    pub(super) fn query(name: &str, secret: &[u8]) -> Self {
        Self::new(Form::Query(percent_encode(name.as_bytes(), RESERVED).to_string()), secret)
    }

    /// A bearer token that a provider issued. From now on it is masked like a secret.
    pub(super) fn issued(token: &str, life: Duration, masks: &Masks) -> Refused<Self> {
        masks.add_derived(token.as_bytes(), life);
        Self::header(AUTHORIZATION, "Bearer ", token.as_bytes())
    }

    /// Returns what this call's reply needs masked, beyond what every reply does.
    pub(super) fn put_on(
        &self,
        request: &mut Outgoing,
        body: Option<&[u8]>,
        git_user: Option<&str>,
    ) -> Refused<Option<Scrubber>> {
        match (&self.form, git_user) {
            // Git servers take a token only as a password.
            (Form::Header(_, value), Some(user)) if !value.as_bytes().starts_with(b"Basic ") => {
                request.headers.insert(AUTHORIZATION, basic(user, &self.secret)?);
            }
            (Form::Header(name, value), _) => drop(request.headers.insert(name, value.clone())),
            (Form::Query(name), _) => {
                let query = request.query.get_or_insert_default();
                query.extend((!query.is_empty()).then_some("&").into_iter().chain([name, "="]));
                query.extend(percent_encode(&self.secret, RESERVED));
            }
            (Form::Aws(key), _) => {
                if let Some(signature) = key.sign(&self.secret, request, body)? {
                    return Ok(Some(
                        Scrubber::new([signature.as_bytes()]).and(&self.scrubber.clone().unwrap_or_default()),
                    ));
                }
            }
        }
        Ok(self.scrubber.clone())
    }
}

pub(super) fn basic(user: &str, password: &[u8]) -> Refused<HeaderValue> {
    let pair = Zeroizing::new([user.as_bytes(), b":", password].concat());
    sensitive("Basic ", Zeroizing::new(BASE64_STANDARD.encode(&pair)).as_bytes())
}

pub(super) fn sensitive(prefix: &str, secret: &[u8]) -> Refused<HeaderValue> {
    let mut value =
        HeaderValue::from_bytes(&Zeroizing::new([prefix.as_bytes(), secret].concat())).map_err(|_| {
            unavailable("the secret has a line break or another character that no header can hold")
        })?;
    // Keeps it out of HTTP/2's shared compression table, where its length could be probed.
    value.set_sensitive(true);
    Ok(value)
}

//! The certificate authority that lets the gateway read what agents send through a tunnel.

use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::{listen, random};

const CA_DAYS: i64 = 3650;
const LEAF_DAYS: i64 = 30;
const LEAF_REUSED_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const LEAVES_KEPT: usize = 1024;
/// X.509's bound on a common name.
const LONGEST_COMMON_NAME: usize = 64;

pub struct Ca {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
    leaves: Cache<String, (Timestamp, Arc<ServerConfig>)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    certificate: String,
    key: String,
}

impl Ca {
    /// A new authority, in the form that [`Self::new`] reads.
    pub fn generate() -> anyhow::Result<Vec<u8>> {
        let key = KeyPair::generate()?;
        let mut params =
            parameters(Vec::new(), &format!("Keyleash CA {}", hex::encode(random::bytes::<4>())), CA_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(serde_json::to_vec(&Stored {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })?)
    }

    pub fn new(stored: &[u8]) -> anyhow::Result<Self> {
        let Stored { certificate, key } = serde_json::from_slice(stored)?;
        let issuer =
            Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&zeroize::Zeroizing::new(key))?)?;
        Ok(Self { pem: certificate, issuer, leaves: Cache::new(LEAVES_KEPT) })
    }

    /// TLS settings with a certificate for `host`, a name or an address without brackets.
    pub fn serve_as(&self, host: &str) -> anyhow::Result<Arc<ServerConfig>> {
        let now = Timestamp::now();
        if let Some((issued, config)) = self.leaves.get(host)
            && now.duration_since(issued).abs() < LEAF_REUSED_FOR
        {
            return Ok(config);
        }
        let name = if host.len() <= LONGEST_COMMON_NAME { host } else { "Keyleash" };
        let mut params = parameters(vec![host.to_owned()], name, LEAF_DAYS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Strict verifiers, such as Python's since 3.13, demand it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let leaf = params.signed_by(&key, &self.issuer)?.der().clone();
        let chain = vec![leaf, CertificateDer::from_pem_slice(self.pem.as_bytes())?];
        let config = listen::tls_config(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        self.leaves.insert(host.to_owned(), (now, config.clone()));
        Ok(config)
    }
}

fn parameters(names: Vec<String>, common_name: &str, days: i64) -> anyhow::Result<CertificateParams> {
    let midnight_after = |days: i64| {
        let day =
            TimeZone::UTC.to_datetime(Timestamp::now().checked_add(SignedDuration::from_hours(24 * days))?);
        anyhow::Ok(rcgen::date_time_ymd(
            day.year().into(),
            day.month().unsigned_abs(),
            day.day().unsigned_abs(),
        ))
    };
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from_slice(&random::bytes::<16>()));
    // From yesterday, for a client whose clock is behind.
    (params.not_before, params.not_after) = (midnight_after(-1)?, midnight_after(days)?);
    Ok(params)
}

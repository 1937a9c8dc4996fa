//! The files through which clients come to trust the interception CA.

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;
use crate::client::malformed;

#[derive(Clone, Debug)]
pub struct TrustFiles {
    /// The CA alone, for variables that add to a client's roots.
    pub ca: PathBuf,
    /// The system's roots and the CA, for variables that replace them.
    pub bundle: PathBuf,
    /// The bundle as a Java key store.
    pub java: PathBuf,
}

impl TrustFiles {
    /// Where [`Self::write`] puts the files.
    pub fn at(folder: &Path) -> Self {
        Self { ca: folder.join("ca.pem"), bundle: folder.join("bundle.pem"), java: folder.join("bundle.jks") }
    }

    pub fn write(folder: &Path, ca_pem: &str) -> Result<Self, Error> {
        let ca = CertificateDer::from_pem_slice(ca_pem.as_bytes())
            .map_err(|_| malformed("the gateway's CA is not PEM"))?;
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.push(ca);

        let files = Self::at(folder);
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&files.ca, ca_pem))
            .and_then(|()| fs::write(&files.bundle, pem(&roots)))
            .and_then(|()| fs::write(&files.java, java_key_store(&roots)))
            .map_err(|error| {
                malformed(format!("cannot write the CA files in {}: {error}", folder.display()))
            })?;
        Ok(files)
    }
}

fn pem(certificates: &[CertificateDer<'_>]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let mut text = String::new();
    for certificate in certificates {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(BYTES_PER_LINE) {
            STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    text
}

/// JKS, which every JVM reads without a password. The closing checksum uses the customary one.
fn java_key_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let short_text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(short_text(&format!("root-{number}")));
        store.extend(0u64.to_be_bytes()); // The date of the entry.
        store.extend(short_text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    let mut checksum = digest::Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    "changeit".encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(b"Mighty Aphrodite"); // Fixed by the format.
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}

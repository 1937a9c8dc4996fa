//! Compiles `[secrets.NAME]`.

use std::collections::BTreeMap;

use super::Report;
use crate::problem::Fault;
use crate::settings::{SecretPlace, SecretSource, SourceTable};
use crate::spanned::Spanned;
use crate::{Credential, Policy};

pub(super) fn load(
    policy: &Policy,
    tables: &BTreeMap<Spanned<String>, SourceTable>,
    report: &mut Report<'_>,
) -> BTreeMap<String, SecretSource> {
    let compiled = tables
        .iter()
        .filter_map(|(name, table)| Some((report.name(name), report.check(name, table.compile())?)));
    let sources: BTreeMap<_, _> = compiled.collect();
    let place = |name: &str| sources.get(name).map(|source| &source.place);
    for name in tables.keys() {
        if let Some(SecretPlace::Vault(vault)) = place(name.get_ref())
            && let Some(SecretPlace::Vault(_)) = place(&vault.token)
        {
            report.error(name, Fault::new("a Vault token cannot itself come from Vault"));
        }
        let mut credentials = policy.services.iter().flat_map(|service| &service.credential);
        if credentials
            .any(|used| matches!(used, Credential::OauthUser(user) if user.secret == *name.get_ref()))
        {
            let fault = Fault::new("a refresh token is replaced as it is used, so Keyleash must store it");
            report.error(name, fault.help("remove this table and run `keyleash connect`"));
        }
    }
    sources
}

//! Ready-made services, kept as data in `presets/`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::problem::Fault;
use crate::settings::{OperationTable, ServiceTable};
use crate::spanned::Spanned;
use crate::{Origin, Tier};

#[derive(Debug, Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    /// Its file.
    pub source: &'static str,
}

macro_rules! presets {
    ($($name:literal),*) => { [$(Preset { name: $name, source: include_str!(concat!("../presets/", $name, ".toml")) }),*] };
}

pub const PRESETS: [Preset; 11] = presets![
    "anthropic",
    "cargo",
    "github",
    "gitlab",
    "npm",
    "openai",
    "pypi",
    "s3",
    "slack",
    "stripe",
    "web"
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PresetFile {
    service: ServiceTable,
    #[expect(dead_code, reason = "the tests read them")]
    examples: IgnoredAny,
}

/// The operations that `protocol = "git"` adds.
pub(crate) const GIT: Preset = Preset { name: "git", source: include_str!("../presets/git.toml") };

impl Preset {
    /// What it is for, from the first line of its file.
    pub fn about(&self) -> &'static str {
        self.source.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Whether the service usually takes a secret.
    pub fn takes_secret(&self) -> bool {
        self.table().is_ok_and(|table| table.credential.is_some())
    }

    pub(crate) fn find(name: &str) -> Result<Self, Fault> {
        let unknown = || {
            Fault::new(format!("unknown preset `{name}`")).nearest(name, PRESETS.map(|preset| preset.name))
        };
        PRESETS.into_iter().find(|preset| preset.name == name).ok_or_else(unknown)
    }

    fn table(&self) -> Result<ServiceTable, Fault> {
        toml::from_str(self.source).map(|file: PresetFile| file.service).map_err(Fault::new)
    }

    /// Fills in what `user` leaves out. Problems with the preset's values are shown at `place`.
    pub(crate) fn fill<P>(&self, user: &mut ServiceTable, place: &Spanned<P>) -> Result<(), Fault> {
        let preset = self.table()?;
        let region = user
            .credential
            .as_ref()
            .and_then(|keys| keys.get_ref().get("region")?.as_str())
            .unwrap_or("us-east-1")
            .to_owned();
        let placed =
            |text: Spanned<String>| Spanned::new(place.span(), text.get_ref().replace("$region", &region));
        match &user.url {
            None => {
                user.url = preset.url.map(placed);
                user.hosts =
                    user.hosts.take().or(preset.hosts.map(|hosts| hosts.into_iter().map(placed).collect()));
                user.git_url = user.git_url.take().or(preset.git_url.map(placed));
            }
            // A self-hosted server has its repositories at the root of the API's host.
            Some(url) if preset.git_url.is_some() && user.git_url.is_none() => {
                user.git_url = Origin::split_url(url.get_ref())
                    .ok()
                    .map(|(origin, _)| Spanned::new(url.span(), origin.to_string()));
            }
            Some(_) => {}
        }
        if let (Some(keys), Some(defaults)) =
            (&mut user.credential, preset.credential.map(Spanned::into_inner))
            && keys.get_ref().get("type").is_none_or(|kind| Some(kind) == defaults.get("type"))
        {
            *keys.get_mut() = defaults.into_iter().chain(keys.get_ref().clone()).collect();
        }
        user.env = user.env.take().or(preset.env.map(placed).filter(|_| user.credential.is_some()));
        user.protocol = user
            .protocol
            .take()
            .or(preset.protocol.map(|protocol| Spanned::new(place.span(), protocol.into_inner())));
        user.placeholder = user.placeholder.take().or(preset.placeholder);
        user.git_user = user.git_user.take().or(preset.git_user);
        user.api_paths = user.api_paths.take().or(preset.api_paths);
        user.virtual_hosts = user.virtual_hosts.take().or(preset.virtual_hosts);
        user.host_param = user.host_param.or(preset.host_param);
        user.hold = user.hold.or(preset.hold);
        user.model_api = user.model_api.or(preset.model_api);
        user.max_body = user.max_body.or(preset.max_body);
        user.keeps_encoded_slashes = user.keeps_encoded_slashes.or(preset.keeps_encoded_slashes);
        fill_operations(&mut user.operations, preset.operations, place);
        Ok(())
    }
}

type Operations = BTreeMap<Spanned<String>, OperationTable>;

fn fill_operations<P>(user: &mut Operations, preset: Operations, place: &Spanned<P>) {
    for (name, preset) in preset {
        let user = user.entry(Spanned::new(place.span(), name.into_inner())).or_default();
        // Raising an incidental operation's tier makes it an ordinary one.
        user.incidental =
            user.incidental.or(preset.incidental.filter(|_| user.tier.is_none_or(|tier| tier == Tier::Read)));
        user.matches = user.matches.take().or(preset.matches);
        user.tier = user.tier.or(preset.tier);
        user.summary = user.summary.take().or(preset.summary);
        user.when = user.when.take().or(preset.when);
        user.params = preset.params.into_iter().chain(std::mem::take(&mut user.params)).collect();
        user.websocket = user.websocket.or(preset.websocket);
        user.range = user.range.or(preset.range);
        user.cookies = user.cookies.or(preset.cookies);
        user.id = user.id.take().or(preset.id);
        user.ids = user.ids.take().or(preset.ids);
        user.permission = user.permission.take().or(preset.permission);
    }
}

//! What the gateway watches for, and what it does about each.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detection {
    RepeatedRefusals,
    FirstUse,
    KilledToken,
    WiderDelegation,
    UpstreamUnauthorized,
    Canary,
    EchoedSecret,
    ApprovalFlood,
    PolicyChange,
    CollectorDown,
}

/// The mildest first. Freezing and killing alert too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Off,
    Alert,
    Freeze,
    Kill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Threshold {
    pub count: usize,
    pub within: Duration,
}

#[derive(Debug)]
pub struct Detections {
    /// For this long after an alert, more of its kind about its agent are added to it.
    pub quiet: Duration,
    pub(crate) responses: BTreeMap<Detection, Response>,
    pub(crate) thresholds: BTreeMap<Detection, Threshold>,
    pub(crate) notify: Option<Vec<String>>,
    pub(crate) owners: BTreeMap<String, Vec<String>>,
}

impl Default for Detections {
    fn default() -> Self {
        let threshold = |count, minutes: u64| Threshold { count, within: Duration::from_secs(minutes * 60) };
        Self {
            quiet: Duration::from_secs(600),
            responses: [(Detection::Canary, Response::Kill)].into(),
            thresholds: [
                (Detection::RepeatedRefusals, threshold(20, 1)),
                (Detection::UpstreamUnauthorized, threshold(3, 5)),
                (Detection::ApprovalFlood, threshold(20, 5)),
            ]
            .into(),
            notify: None,
            owners: BTreeMap::new(),
        }
    }
}

impl Detections {
    pub fn response(&self, detection: Detection) -> Response {
        self.responses.get(&detection).copied().unwrap_or(Response::Alert)
    }

    /// None when once is enough.
    pub fn threshold(&self, detection: Detection) -> Option<Threshold> {
        self.thresholds.get(&detection).copied()
    }

    /// The channels that tell this owner. None means all.
    pub fn channels(&self, owner: Option<&str>) -> Option<&[String]> {
        owner.and_then(|owner| self.owners.get(owner)).or(self.notify.as_ref()).map(Vec::as_slice)
    }
}

impl Detection {
    pub const ALL: [Self; 10] = [
        Self::RepeatedRefusals,
        Self::FirstUse,
        Self::KilledToken,
        Self::WiderDelegation,
        Self::UpstreamUnauthorized,
        Self::Canary,
        Self::EchoedSecret,
        Self::ApprovalFlood,
        Self::PolicyChange,
        Self::CollectorDown,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::RepeatedRefusals => "Repeated refusals",
            Self::FirstUse => "First use of an operation or host",
            Self::KilledToken => "A killed or ended token was used",
            Self::WiderDelegation => "An attempt to widen a delegation",
            Self::UpstreamUnauthorized => "A service keeps refusing its credential",
            Self::Canary => "A canary was stopped on its way out",
            Self::EchoedSecret => "A reply held a secret",
            Self::ApprovalFlood => "A flood of approval requests",
            Self::PolicyChange => "The policy changed",
            Self::CollectorDown => "The audit collector is not answering",
        }
    }
}

impl fmt::Display for Detection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

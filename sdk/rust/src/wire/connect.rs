//! Connecting a service to a person's account, by the OAuth code flow with PKCE.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StartConnect {
    pub redirect_uri: String,
    pub state: String,
    /// By the method `S256`.
    pub code_challenge: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ConsentPage {
    pub authorize_url: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FinishConnect {
    pub redirect_uri: String,
    pub code: String,
    pub code_verifier: String,
}

//! The style sheet, scripts and icon, which are compiled in.

use axum::extract::Path;
use axum::response::IntoResponse;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use keyleash_sdk::Code;

use crate::{Failure, Result};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLES: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/approvals.css"),
    include_str!("../assets/security.css"),
);

pub async fn serve(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let (kind, content) = match name.as_str() {
        "console.css" => ("text/css; charset=utf-8", STYLES),
        "console.js" => (SCRIPT, include_str!("../assets/console.js")),
        "forms.js" => (SCRIPT, include_str!("../assets/forms.js")),
        "live.js" => (SCRIPT, include_str!("../assets/live.js")),
        "passkey.js" => (SCRIPT, include_str!("../assets/passkey.js")),
        "time.js" => (SCRIPT, include_str!("../assets/time.js")),
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg")),
        _ => return Err(Failure::new(Code::NotFound, "there is no such file")),
    };
    Ok(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")], content))
}

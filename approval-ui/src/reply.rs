//! What handlers answer with: a page, or an instruction for `forms.js`.

use askama::Template;
use axum::Json;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use jiff::Timestamp;
use keyleash_sdk::{ChannelStatus, Code, Role, User};
use serde::Serialize;

use crate::guard::Viewer;
use crate::routes::Broker;
use crate::{Failure, Result, filters};

pub type Page = Result<Html<String>>;

#[derive(Clone, Copy, PartialEq)]
pub struct Section {
    pub name: &'static str,
    pub path: &'static str,
    role: Role,
}

impl Section {
    pub const INBOX: Self = Self { name: "Inbox", path: "/approvals", role: Role::Approver };
    pub const AGENTS: Self = Self { name: "Agents", path: "/agents", role: Role::Security };
    pub const ALERTS: Self = Self { name: "Alerts", path: "/alerts", role: Role::Security };
    pub const AUDIT: Self = Self { name: "Audit", path: "/audit", role: Role::Security };
    pub const INSIGHTS: Self = Self { name: "Insights", path: "/insights", role: Role::Security };
    pub const PEOPLE: Self = Self { name: "People", path: "/people", role: Role::Admin };

    pub fn open_to(user: &User) -> impl Iterator<Item = Self> {
        let all = [Self::INBOX, Self::AGENTS, Self::ALERTS, Self::AUDIT, Self::INSIGHTS, Self::PEOPLE];
        all.into_iter().filter(|section| user.has(section.role))
    }
}

#[derive(Template, Default)]
#[template(path = "layout.html")]
struct Layout<'a> {
    title: &'a str,
    user: Option<&'a str>,
    /// Each with whether the page is in it.
    sections: Vec<(Section, bool)>,
    channels: Vec<ChannelStatus>,
    now: i64,
    content: String,
}

impl Layout<'_> {
    fn around(self, content: &impl Template) -> Page {
        Ok(Html(
            Self { content: content.render()?, now: Timestamp::now().as_millisecond(), ..self }.render()?,
        ))
    }
}

impl Viewer {
    pub fn page(
        &self,
        broker: &Broker,
        section: Option<Section>,
        title: &str,
        content: impl Template,
    ) -> Page {
        let sections = Section::open_to(&self.user).map(|open| (open, Some(open) == section)).collect();
        let user = Some(self.user.name.as_str());
        Layout { title, user, sections, channels: broker.channels(), ..Layout::default() }.around(&content)
    }
}

/// A page for someone who need not be signed in.
pub fn plain_page(title: &str, content: impl Template) -> Page {
    Layout { title, ..Layout::default() }.around(&content)
}

/// The answer to a form.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Then {
    Refresh {},
    Go { go: String },
    Show { show: String },
    UsePasskey { passkey: Prompt },
    SignedIn { action_key: String, go: String },
    Say { error: String },
}

#[derive(Serialize)]
pub struct Prompt {
    pub ceremony: String,
    pub options: serde_json::Value,
}

impl Then {
    pub fn go(to: impl Into<String>) -> Self {
        Self::Go { go: to.into() }
    }

    pub fn show(content: impl Template) -> Result<Self> {
        Ok(Self::Show { show: content.render()? })
    }
}

impl IntoResponse for Then {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}

impl From<askama::Error> for Failure {
    fn from(error: askama::Error) -> Self {
        Self::new(Code::StoreUnavailable, format!("the page could not be drawn: {error}"))
    }
}

impl IntoResponse for Failure {
    /// [`present_failure`] adds the body.
    fn into_response(self) -> Response {
        (self.code.status(), axum::Extension(self)).into_response()
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage<'a> {
    title: &'a str,
    detail: &'a str,
}

/// A failure is a page for someone who was reading, and a sentence for a form.
pub async fn present_failure(request: Request, next: Next) -> Response {
    let reading = request.method().is_safe();
    let response = next.run(request).await;
    let Some(failure) = response.extensions().get::<Failure>() else { return response };
    let detail = filters::sentence(&failure.detail);
    if !reading {
        return (response.status(), Then::Say { error: detail }).into_response();
    }
    let title = match failure.code {
        Code::NotFound => "Nothing here",
        Code::Forbidden | Code::Unauthenticated => "Not allowed",
        _ => "That did not work",
    };
    (response.status(), plain_page(title, FailurePage { title, detail: &detail })).into_response()
}

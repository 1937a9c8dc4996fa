//! `connect`: the OAuth code flow with PKCE. The gateway redeems the code, so no token passes through here.

use std::collections::HashMap;
use std::io::BufRead;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context as _, bail};
use axum::Router;
use axum::extract::RawQuery;
use axum::routing::get;
use clap::Args;
use http::StatusCode;
use keyleash_sdk::{FinishConnect, StartConnect};
use oauth2::{CsrfToken, PkceCodeChallenge};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::Context;

const PATIENCE: Duration = Duration::from_secs(600);
const FOREIGN: &str = "That is not the answer to this `keyleash connect`.";

type Answer = HashMap<String, String>;

#[derive(Args)]
pub struct Connect {
    service: String,
    /// The port of the redirect address, http://127.0.0.1:PORT/callback; 0 takes a free one
    #[arg(long, default_value_t = 7702)]
    port: u16,
}

impl Connect {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {}; choose another with --port", self.port))?;
        let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let state = CsrfToken::new_random().into_secret();
        let start = StartConnect {
            redirect_uri: redirect_uri.clone(),
            state: state.clone(),
            code_challenge: challenge.as_str().into(),
        };
        let console = context.console().await?;
        let url = console.start_connect(&self.service, &start).await?.authorize_url;
        eprintln!("Open this page and give your consent:\n\n  {url}\n");
        eprintln!("If your browser is on another machine, paste here the address that it ends up at.");

        let mut answer = tokio::time::timeout(PATIENCE, receive(listener, state))
            .await
            .ok()
            .flatten()
            .context("no consent came in time")?;
        let Some(code) = answer.remove("code") else {
            let field = |name| answer.get(name).map_or("", String::as_str);
            bail!("the provider gave no consent: {} {}", field("error"), field("error_description"));
        };
        let finish = FinishConnect { code, code_verifier: verifier.into_secret(), redirect_uri };
        let secret = console.finish_connect(&self.service, &finish).await?;
        context.show(&secret, |secret| {
            format!("Connected `{}`. Its refresh token is stored as `{}`.", self.service, secret.name)
        })
    }
}

/// The first answer that carries `state`, from the browser or pasted.
async fn receive(listener: TcpListener, state: String) -> Option<Answer> {
    let (sender, mut answers) = mpsc::unbounded_channel();
    let offer = move |query: Option<&str>| {
        let answer: Answer =
            form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
        answer.get("state") == Some(&state) && sender.send(answer).is_ok()
    };
    let offer_pasted = offer.clone();
    std::thread::spawn(move || {
        for line in
            std::io::stdin().lock().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty())
        {
            if !Url::parse(line.trim()).is_ok_and(|url| offer_pasted(url.query())) {
                eprintln!("{FOREIGN}");
            }
        }
    });
    let callback = async move |RawQuery(query): RawQuery| match offer(query.as_deref()) {
        true => (StatusCode::OK, "Keyleash has the answer. Go back to your terminal."),
        false => (StatusCode::BAD_REQUEST, FOREIGN),
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/callback", get(callback))).into_future());
    answers.recv().await
}

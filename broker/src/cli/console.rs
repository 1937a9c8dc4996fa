//! `console`: a one-time sign-in link for the command line's user.

use std::io::{IsTerminal, Write};
use std::process::{Command, Stdio};

use clap::Args;

use super::Context;

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(Args)]
pub struct Open {
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl Open {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let link = context.running_console().await?.sign_in_link().await?;
        context
            .show(&link, |link| format!("This link signs you in once, within 5 minutes:\n{}", link.url))?;
        if !self.no_browser && !context.json {
            open_in_browser(&link.url);
        }
        Ok(())
    }
}

/// Does nothing where there is no person or no browser; the link has been printed.
pub fn open_in_browser(url: &str) {
    if std::io::stdout().is_terminal() {
        open_through_file(url).ok();
    }
}

/// Other users of the machine can read a command's arguments, so the link travels in a private file.
fn open_through_file(url: &str) -> anyhow::Result<()> {
    let url = url::Url::parse(url)?;
    anyhow::ensure!(matches!(url.scheme(), "http" | "https") && !url.as_str().contains('"'));
    let mut page = tempfile::Builder::new().prefix("keyleash-").suffix(".html").tempfile()?;
    write!(
        page,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}"><title>Keyleash</title>"#
    )?;
    let quiet = Stdio::null;
    Command::new(OPENER).arg(page.path()).stdin(quiet()).stdout(quiet()).stderr(quiet()).spawn()?;
    page.keep()?;
    Ok(())
}

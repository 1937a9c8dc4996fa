//! `verify`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use keyleash_sdk::printable_lines;

use super::Context;
use crate::verify::{self, Format, Outcome};

#[derive(Args)]
pub struct VerifyCommand {
    #[arg(long)]
    agent: String,
    /// Judge the environment that this command was started in, such as a container
    #[arg(long)]
    no_sandbox: bool,
    /// What to print
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Also write the result to a .json, .xml (JUnit), .html or .md file
    #[arg(long, short, value_name = "FILE", value_parser = parse_output)]
    output: Vec<(PathBuf, Format)>,
}

impl VerifyCommand {
    /// An error is an incomplete run, not a failed one.
    pub async fn run(self, context: &Context) -> ExitCode {
        let outcome = self.judge(context).await.unwrap_or_else(|error| {
            eprintln!("keyleash: {}", printable_lines(&format!("{error:#}")));
            Outcome::Incomplete
        });
        outcome.exit_code().into()
    }

    async fn judge(self, context: &Context) -> Result<Outcome> {
        let card = verify::run(context, &self.agent, !self.no_sandbox).await?;
        let format = if context.json { Format::Json } else { self.format };
        // The exit code must not depend on whether anyone reads to the end.
        io::stdout().write_all(format.render(&card)?.as_bytes()).ok();
        for (file, format) in &self.output {
            std::fs::write(file, format.render(&card)?)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(card.outcome)
    }
}

fn parse_output(text: &str) -> Result<(PathBuf, Format), &'static str> {
    Ok((text.into(), Format::of_file(text.as_ref()).ok_or("end the name in .json, .xml, .html or .md")?))
}

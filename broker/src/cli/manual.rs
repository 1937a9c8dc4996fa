//! What Keyleash says of itself, made from its own definitions: completions, man pages and schemas.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::Shell;

use super::Cli;
use super::output::say;
use crate::{control, gateway};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(Args)]
pub struct Man {
    /// Write a page for every command into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Schema {
    of: Described,
}

#[derive(Clone, ValueEnum)]
enum Described {
    /// The policy file's JSON Schema
    Policy,
    /// The gateway's OpenAPI description
    Gateway,
    /// The control API's OpenAPI description
    Console,
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let json = match self.of {
            Described::Policy => serde_json::to_string_pretty(&*control::POLICY_SCHEMA),
            Described::Gateway => serde_json::to_string_pretty(&*gateway::DESCRIPTION),
            Described::Console => serde_json::to_string_pretty(&*control::DESCRIPTION),
        };
        Ok(say(json?)?)
    }
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Into memory first, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "keyleash", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

impl Man {
    pub fn run(self) -> Result<()> {
        let Some(folder) = self.out else {
            return Ok(clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?);
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write the pages in {}", folder.display()))
    }
}

//! `bloomgate generate`: writing the man pages and shell completions.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the folders man and completions
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    let (man, completions) = (folder.join("man"), folder.join("completions"));
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(&man)?;
        fs::create_dir_all(&completions)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(
                shell,
                &mut super::Cli::command(),
                "bloomgate",
                &completions,
            )?;
        }
        clap_mangen::generate_to(super::Cli::command(), &man)
    };
    write().with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

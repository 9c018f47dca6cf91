//! `motemq manuals`: the man pages and shell completions, for packages. A feature of its own keeps
//! it out of the binary that they ship.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Where they go
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Outcome {
    let all = Command::command();
    let shipped = all.get_subcommands().filter(|command| !command.is_hide_set());
    let mut command = clap::Command::new("motemq")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_long_help("The service reads /etc/motemq/motemq.toml. The full manual is in /usr/share/doc/motemq.")
        .subcommand_required(true)
        .subcommands(shipped.cloned());
    std::fs::create_dir_all(&folder)?;
    clap_mangen::generate_to(command.clone(), &folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "motemq", &folder)?;
    }
    Ok(())
}

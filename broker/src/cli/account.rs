//! `motemq account`: making, listing, changing and removing accounts.

use std::io::{self, IsTerminal, Write};

use motemq::accounts;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::Outcome;
use super::connection::notice;
use super::serve::ConfigFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an account with a strong secret, and print a URL that logs in with it
    Add {
        /// Its access key, which is also its MQTT user name
        key: String,
        #[command(flatten)]
        secret: ChosenSecret,
        #[command(flatten)]
        config_flags: ConfigFlags,
        #[command(flatten)]
        rules: Rules,
    },
    /// Give an account a new secret, which closes its connections, and print a URL with it
    Rotate {
        key: String,
        #[command(flatten)]
        secret: ChosenSecret,
        #[command(flatten)]
        config_flags: ConfigFlags,
    },
    /// List every account and its rules
    List(ConfigFlags),
    /// Remove an account, which closes its connections
    Remove {
        key: String,
        #[command(flatten)]
        config_flags: ConfigFlags,
    },
}

#[derive(clap::Args)]
pub struct ChosenSecret {
    /// Read the secret from standard input, instead of generating a strong one
    #[arg(long)]
    secret_stdin: bool,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Rules (each may be repeated, and may hold {key} and {client})",
    after_help = "With neither --publish nor --subscribe, it may do both everywhere. With one, it \
                  may do only that."
)]
pub struct Rules {
    /// Let it publish here
    #[arg(long, value_name = "FILTER")]
    publish: Vec<String>,
    /// Let it subscribe here
    #[arg(long, value_name = "FILTER")]
    subscribe: Vec<String>,
    /// Keep it from publishing here, whatever else allows that
    #[arg(long, value_name = "FILTER")]
    deny_publish: Vec<String>,
    /// Keep it from reading this, whatever else allows that
    #[arg(long, value_name = "FILTER")]
    deny_subscribe: Vec<String>,
    /// Let it use only groups of this name
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// Keep it out of all groups, so that it cannot take work from their members
    #[arg(long, conflicts_with = "group")]
    no_groups: bool,
}

pub fn run(command: Command) -> Outcome {
    let mut out = io::stdout().lock();
    match command {
        Command::Add { key, secret, config_flags, rules } => {
            let config = config_flags.config()?;
            let url = match secret.read()? {
                Some(secret) => accounts::add_with_secret(&config, &key, &secret, &rules.lists()),
                None => accounts::add(&config, &key, &rules.lists()),
            }?;
            let folder = std::path::absolute(config.data_dir())?;
            notice(format_args!("added {key:?} in {}; keep this URL safe:", folder.display()));
            writeln!(out, "{url}")?;
        }
        Command::Rotate { key, secret, config_flags } => {
            let url = accounts::rotate(&config_flags.config()?, &key, secret.read()?.as_deref())?;
            notice(format_args!("{key:?} has a new secret; keep this URL safe:"));
            writeln!(out, "{url}")?;
        }
        Command::List(config_flags) => {
            let config = config_flags.config()?;
            let accounts = accounts::list(&config)?;
            if accounts.is_empty() {
                notice(format_args!("no accounts in {}", config.data_dir().display()));
            }
            let width = accounts.iter().map(|account| account.key.chars().count()).max();
            for account in accounts {
                let rules = account.rules.iter().map(|(name, list)| format!("{name} = {list:?}"));
                let rules = rules.reduce(|all, next| format!("{all}, {next}"));
                let (key, width) = (account.key, width.unwrap_or(0));
                let source = if account.stored { "stored  " } else { "settings" };
                writeln!(
                    out,
                    "{key:width$}  {source}  {}",
                    rules.as_deref().unwrap_or("all rights")
                )?;
            }
        }
        Command::Remove { key, config_flags } => {
            accounts::remove(&config_flags.config()?, &key)?;
            notice(format_args!("removed {key:?}"));
        }
    }
    Ok(())
}

impl ChosenSecret {
    /// Reads one line. On a terminal it asks, and does not show what is typed.
    fn read(&self) -> io::Result<Option<String>> {
        if !self.secret_stdin {
            return Ok(None);
        }
        let (input, mut line) = (io::stdin(), String::new());
        let terminal = input.is_terminal().then(|| tcgetattr(&input)).transpose()?;
        if let Some(mut hidden) = terminal.clone() {
            hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
            tcsetattr(&input, OptionalActions::Now, &hidden)?;
            write!(io::stderr(), "secret: ")?;
        }
        let read = input.read_line(&mut line);
        terminal.iter().try_for_each(|shown| tcsetattr(&input, OptionalActions::Now, shown))?;
        read.map(|_| Some(line.trim_end_matches(['\r', '\n']).into()))
    }
}

impl Rules {
    fn lists(&self) -> Vec<(&str, &[String])> {
        let mut lists: Vec<(_, &[String])> = vec![
            ("publish", &self.publish),
            ("subscribe", &self.subscribe),
            ("deny_publish", &self.deny_publish),
            ("deny_subscribe", &self.deny_subscribe),
            ("groups", &self.group),
        ];
        lists.retain(|&(name, list)| !list.is_empty() || (name == "groups" && self.no_groups));
        lists
    }
}

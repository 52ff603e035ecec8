//! `bloomgate init`

mod settings;

use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;

use super::mta::postfix::Postfix;
use super::mta::survey::Survey;
use super::mta::{Mta, MtaFlags, lines};
use super::output;
use crate::address::Key;
use crate::config::{DEFAULT_CONFIG, Protocol, Recipe, Settings, Socket};
use crate::daemon::control::{self, ControlError, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mta: MtaFlags,
    /// The settings to write; the starter lists go beside them. No file is overwritten
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// Where the daemon is to keep its state [default: /var/lib/bloomgate]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where the mail server is to reach the daemon: inet:HOST:PORT or unix:PATH
    #[arg(long)]
    socket: Option<Socket>,
    /// A domain of your own, beside those in the mail server's settings (repeatable)
    #[arg(long, value_name = "DOMAIN")]
    protect: Vec<String>,
    /// Set `dry_run = true`, so that hits are logged and no mail is blocked yet
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mta, mta_config) = args.mta.find().context(
        "no mail server's settings are on this machine; name yours with --mta postfix, exim, opensmtpd or sendmail",
    )?;
    let postfix = mta_config.as_deref().filter(|_| mta == Mta::Postfix).map(Postfix::read);
    let postfix = postfix.transpose().context("cannot read Postfix's settings")?;
    let config = absolute(&args.config)?;
    let recipe = Recipe { config: Some(config.clone()), ..Recipe::default() };
    let present = config.exists().then(|| recipe.load()).transpose()?;
    let state_dir = args.state.as_deref().or(present.as_ref().map(|it| &*it.state_dir));
    let mut survey = match (&postfix, &mta_config) {
        (Some(postfix), _) => Survey::of_postfix(postfix, Some(&config), state_dir),
        (None, Some(path)) => Survey::of_text(mta, path)?,
        (None, None) => Survey::default(),
    };
    for name in &args.protect {
        let key = Key::domain(name).with_context(|| format!("--protect {name:?}"))?;
        survey.domains.insert(key.to_string());
    }

    let socket = choose_socket(&args, mta.protocol(), present.as_ref(), postfix.as_ref())?;
    let mta_lines = lines::for_mta(mta, &socket, postfix.as_ref())?;
    let wanted = settings::wanted(&args, mta.protocol(), &socket, &survey, present.as_ref())?;

    let mut paragraphs = vec![match present {
        None => settings::write_starter(&config, &wanted)?,
        Some(_) => settings::describe_additions(&config, &wanted),
    }];
    paragraphs.extend(survey.left_out.iter().map(|item| {
        format!("Not taken from {mta}: {item}. Add to `protect` or `networks` by hand what belongs there.\n")
    }));
    for (key, tables, _) in survey.tables(None) {
        paragraphs.extend(tables.unusable.iter().map(|table| {
            format!("The daemon cannot use {table}. For lists per mailbox, name a text copy in `{key}` under [recipients].\n")
        }));
    }
    if mta_config.is_none() {
        paragraphs.push(format!(
            "{mta}'s settings were not found, so nothing was taken from them; --mta-config names them.\n"
        ));
    }
    if let Socket::Unix(path) = &socket {
        paragraphs.push(lines::for_socket_unit(mta, path));
    }
    let (start, flag) = match config == Path::new(DEFAULT_CONFIG) {
        true => ("systemctl restart bloomgate".into(), String::new()),
        false => {
            let flag = format!(" --config {}", config.display());
            (format!("bloomgate serve{flag}"), flag)
        }
    };
    let dry_run = match args.dry_run || present.is_some_and(|it| it.site.dry_run) {
        true => {
            "With `dry_run = true`, hits are logged and nothing is blocked until you remove it."
        }
        false => "To log hits for a while and block nothing yet, set `dry_run = true`.",
    };
    paragraphs.extend([
        format!("Start the daemon with `{start}`.\n"),
        mta_lines,
        format!("`bloomgate doctor{flag}` checks the result.\n{dry_run}\n"),
    ]);
    output::print(paragraphs.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn choose_socket(
    args: &Args,
    protocol: Protocol,
    present: Option<&Settings>,
    postfix: Option<&Postfix>,
) -> Result<Socket> {
    if let Some(socket) = &args.socket {
        ensure!(
            !socket.is_tls(),
            "a mail server reaches bloomgate without TLS; use inet: or unix:"
        );
        return Ok(socket.clone().within(&std::env::current_dir()?));
    }
    let endpoints = present.map_or(&[][..], |settings| settings.listen.endpoints(protocol));
    // OpenDKIM and OpenDMARC are often given the same ports.
    let milters = postfix.map_or("", |postfix| postfix.get("smtpd_milters"));
    let is_anothers = |socket: &Socket| {
        let Socket::Inet { host, port, .. } = socket else { return false };
        let is_in_use = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
        milters.contains(&format!(":{port}"))
            && present.is_some_and(is_stopped)
            && TcpListener::bind((host.as_str(), *port)).is_err_and(is_in_use)
    };
    let mut sockets = endpoints.iter().map(|endpoint| &endpoint.socket);
    if let Some(socket) = sockets.find(|socket| !socket.is_tls() && !is_anothers(socket)) {
        return Ok(socket.clone());
    }
    let mut socket = lines::usual_socket(protocol);
    while let Socket::Inet { port, .. } = &mut socket
        && milters.contains(&format!(":{port}"))
    {
        *port += 1;
    }
    Ok(socket)
}

fn is_stopped(settings: &Settings) -> bool {
    let answer = control::ask::<IgnoredAny>(&settings.state_dir, &Request::Listeners);
    matches!(answer, Err(ControlError::NoDaemon(_)))
}

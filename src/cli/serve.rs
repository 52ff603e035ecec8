//! `bloomgate serve`

use std::process::ExitCode;

use anyhow::Result;

use super::output;
use super::setup::Setup;
use crate::config::Socket;

#[derive(clap::Args)]
#[command(
    after_help = "A SOCKET is unix:PATH, inet:HOST:PORT or tls:HOST:PORT. With none here or \
                        in the settings, the milter listens on inet:127.0.0.1:8891."
)]
pub struct Args {
    /// Answer the milter protocol of Postfix, Sendmail and Stalwart
    #[arg(long, value_name = "SOCKET")]
    milter: Vec<Socket>,
    /// Answer policy requests from Postfix, Exim and `opensmtpd-filter`
    #[arg(long, value_name = "SOCKET")]
    policy: Vec<Socket>,
    /// Answer socketmap look-ups
    #[arg(long, value_name = "SOCKET")]
    socketmap: Vec<Socket>,
    /// Answer Postfix's tcp_table look-ups
    #[arg(long, value_name = "SOCKET")]
    tcp_table: Vec<Socket>,
    /// Serve the HTTP interface, metrics and the admin page
    #[arg(long, value_name = "SOCKET")]
    http: Vec<Socket>,
    /// Serve the lists over DNS, by UDP and TCP
    #[arg(long, value_name = "SOCKET")]
    dns: Vec<Socket>,
    /// A DNS zone for the one list, or for all lists if only this host can ask
    #[arg(long)]
    zone: Option<String>,
    /// Share live entries through this Redis or Valkey server
    #[arg(long, value_name = "URL")]
    fleet: Option<String>,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut recipe = args.setup.recipe();
    let here = std::env::current_dir()?;
    for (key, sockets) in [
        ("listen.milter", args.milter),
        ("listen.policy", args.policy),
        ("listen.socketmap", args.socketmap),
        ("listen.tcp_table", args.tcp_table),
        ("listen.http", args.http),
        ("listen.dns", args.dns),
    ] {
        let sockets: Vec<_> = sockets.into_iter().map(|it| it.within(&here).to_string()).collect();
        recipe.overrides.extend((!sockets.is_empty()).then(|| (key, sockets.into())));
    }
    recipe.overrides.extend(args.zone.map(|zone| ("dns.zone", zone.into())));
    recipe.overrides.extend(args.fleet.map(|url| ("live.fleet", url.into())));
    crate::daemon::run(recipe, output::progress_bar())?;
    Ok(ExitCode::SUCCESS)
}

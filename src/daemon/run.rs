//! Starting the daemon, handling its signals, and stopping it.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use super::net::{Inherited, Listener, Server};
use super::reload::Reloader;
use super::{Shared, control, dns, http, log, mail, systemd};
use crate::catalog::{Catalog, DAEMON_LOCK, WORKER_THREAD, kill_commands};
use crate::config::{Protocol, Settings, SettingsLoader};

/// How long messages under way have to finish after SIGTERM.
const DRAIN: Duration = Duration::from_secs(5);
/// Rust's own status for a panic.
const EXIT_ON_PANIC: i32 = 101;
const SOCKET_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Serves until SIGTERM or SIGINT.
pub fn run(loader: SettingsLoader, progress: ProgressBar) -> Result<()> {
    // Until the runtime listens for it, SIGHUP would end the process. Ignoring it until then loses
    // nothing, since the settings are read later.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default())?;
    // This changes the environment, so it comes before the first thread.
    let inherited = Inherited::take()?;
    end_on_background_panic();
    let runtime = super::runtime()?;
    let result = runtime.block_on(serve(loader, inherited, progress));
    kill_commands();
    // A compile that is still running leaves nothing that the next start would not clear.
    runtime.shutdown_background();
    result
}

/// Makes a panic in a background thread end the process, so that it is restarted. Without that
/// thread the daemon would look healthy, and do only a part of its work.
fn end_on_background_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // A panic in a request or a job, or in an unnamed thread of one, fails only that.
        let is_caught = |name: &str| name.starts_with("tokio") || name == WORKER_THREAD;
        if !std::thread::current().name().is_none_or(is_caught) {
            kill_commands();
            std::process::exit(EXIT_ON_PANIC);
        }
    }));
}

async fn serve(
    loader: SettingsLoader,
    inherited: Vec<Inherited>,
    progress: ProgressBar,
) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });

    let mut settings = loader.load()?;
    settings.check_not_emptied(None)?;
    let _flush = log::start(settings.log.format)?;
    log::set_level(settings.log.level);
    if settings.lists.is_empty() {
        tracing::warn!("there are no lists, so only live entries count; name one with --list FILE");
    }
    let (mut held, state_dir) = (lock(&settings.state_dir)?, settings.state_dir.clone());
    // Clients wait in the sockets' queues while the lists load, and a wrong socket fails at once.
    let listeners = Listener::open_all(&settings.listen, inherited)?;
    dns::fit_zones(&mut settings, &Vec::from_iter(listeners.iter().map(|(_, it)| it.access())))?;
    let control = Listener::private(&control::socket_path(&settings.state_dir))?;
    let mut server = Server::new(&settings.listen, listeners.len());
    tokio::spawn(systemd::feed_watchdog());

    let starting =
        spawn_blocking(move || systemd::with_extended_timeout(|| start(settings, progress)));
    let shared = tokio::select! {
        started = starting => started??,
        () = &mut stop => return Ok(()),
    };
    let reloader = Arc::new(Reloader::new(loader, shared.clone(), &listeners));
    for (protocol, listener) in listeners {
        tracing::info!("listening for {protocol} on {listener}");
        answer_on(&mut server, protocol, listener, shared.clone())?;
    }
    server.accept(control, reloader.clone(), control::serve)?;
    reloader.announce("ready");

    let on_hangup = reloader.clone();
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            let reloader = on_hangup.clone();
            _ = spawn_blocking(move || reloader.reload()).await;
        }
    });
    // Commands find the daemon through its state directory, which may be deleted or replaced.
    let socket = control::socket_path(&state_dir);
    let mut bound = inode(&socket).await;
    while tokio::time::timeout(SOCKET_CHECK_PERIOD, &mut stop).await.is_err() {
        if inode(&socket).await != bound {
            _ = held.unlock();
            let reopened = lock(&state_dir).and_then(|new| Ok((new, Listener::private(&socket)?)));
            let Ok((new_lock, control)) = reopened else { continue };
            server.accept(control, reloader.clone(), control::serve)?;
            (held, bound) = (new_lock, inode(&socket).await);
            tracing::warn!("{} was gone, and is there again", socket.display());
        }
    }
    systemd::stopping();
    tracing::info!("stopping");
    server.drain(DRAIN).await;
    let finish = move || {
        shared.history.flush();
        shared.live.finish();
    };
    _ = tokio::time::timeout(DRAIN, spawn_blocking(finish)).await;
    Ok(())
}

async fn inode(path: &Path) -> Option<u64> {
    let path = path.to_owned();
    spawn_blocking(move || Some(path.metadata().ok()?.ino())).await.ok()?
}

fn start(settings: Settings, progress: ProgressBar) -> Result<Arc<Shared>> {
    let catalog = Catalog::start(settings, &progress)?;
    progress.finish_and_clear();
    let shared = Shared::start(catalog)?;
    shared.catalog.start_scheduler()?;
    Ok(shared)
}

fn answer_on(
    server: &mut Server,
    protocol: Protocol,
    listener: Listener,
    shared: Arc<Shared>,
) -> Result<()> {
    if listener.is_udp() {
        let access = listener.access();
        return Ok(dns::spawn_udp(listener.into_udp()?, access, shared)?);
    }
    match protocol {
        Protocol::Milter => server.accept(listener, shared, mail::milter::serve),
        Protocol::Policy => server.accept(listener, shared, mail::policy::serve),
        Protocol::Socketmap => server.accept(listener, shared, mail::table::serve_socketmap),
        Protocol::TcpTable => server.accept(listener, shared, mail::table::serve_tcp_table),
        Protocol::Http => server.accept(listener, shared, http::serve),
        Protocol::Dns => server.accept(listener, shared, dns::serve),
    }
}

/// Creates and locks the state directory. The kernel releases the lock however the process ends.
fn lock(state_dir: &Path) -> Result<File> {
    let folder = state_dir.display();
    let open = || {
        DirBuilder::new().recursive(true).mode(0o750).create(state_dir)?;
        File::create(state_dir.join(DAEMON_LOCK))
    };
    let file = open().with_context(|| {
        format!("cannot write to the state directory {folder}; choose another with --state")
    })?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(anyhow!(
            "another bloomgate is already serving from {folder}; stop it, or give this one a \
             state directory of its own with --state"
        )),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {folder}")),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    use super::*;

    /// The test starts itself again as a child process, in which a thread of the given name panics.
    #[test]
    fn a_panic_ends_the_daemon_unless_its_job_reports_it() {
        const NAME: &str = "PANICKING_THREAD";
        if let Ok(name) = std::env::var(NAME) {
            end_on_background_panic();
            _ = thread::Builder::new().name(name).spawn(|| panic!("on purpose")).unwrap().join();
            std::process::exit(7);
        }
        for (name, status) in [("scheduler", EXIT_ON_PANIC), (WORKER_THREAD, 7)] {
            let mut again = Command::new(std::env::current_exe().unwrap());
            again.args(["--exact", thread::current().name().unwrap()]).env(NAME, name);
            assert_eq!(again.output().unwrap().status.code(), Some(status), "{name}");
        }
    }
}

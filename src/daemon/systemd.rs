//! Telling systemd how the daemon is doing. Without systemd, nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState;

const EXTEND_EVERY: Duration = Duration::from_secs(5);
const EXTEND_BY: Duration = Duration::from_secs(60);

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Runs long work, such as compiling a large list, and keeps extending systemd's timeout for it.
pub fn with_extended_timeout<T>(work: impl FnOnce() -> T) -> T {
    let extend = || notify(&[NotifyState::ExtendTimeoutUsec(EXTEND_BY.as_micros() as u32)]);
    extend();
    let extending = tokio::spawn(async move {
        loop {
            tokio::time::sleep(EXTEND_EVERY).await;
            extend();
        }
    });
    let _ended_on_return = tokio_util::task::AbortOnDropHandle::new(extending);
    work()
}

/// Pings systemd's watchdog. It runs on the threads that answer mail, so it stops if they hang.
pub async fn feed_watchdog() {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(timeout / 3).await;
    }
}

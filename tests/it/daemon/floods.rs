use std::io::{Read, Write};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{LISTED, tcp};
use crate::support::milter::Mail;
use crate::support::{Daemon, Site, wait_until};

fn peak_megabytes(daemon: &Daemon) -> usize {
    daemon.kilobytes("VmHWM") / 1000
}

/// A busy loop would use processor time in every such pause.
fn wait_until_at_rest(daemon: &Daemon) {
    let ticks = || -> u64 {
        let times = std::fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
        times.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    wait_until("the daemon to rest", || {
        let before = ticks();
        std::thread::sleep(Duration::from_millis(500));
        ticks() - before <= 1
    });
}

#[test]
fn idle_and_dripping_connections_starve_nobody() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let daemon = Site::blocking(LISTED, "").serve(&["milter"]);
    let (mut established, port) = (daemon.milter(), daemon.port("milter"));
    let drip = |number| {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        _ = stream.write_all(&[0, 0, 1, 0, b'O'][..number % 6]);
        stream
    };
    let count = maximum.map_or(10_000, |most| (most as usize / 2).min(10_000));
    let _flood: Vec<_> = (0..count).map(drip).collect();
    assert!(daemon.milter().send(Mail::from(LISTED)).is_rejected());
    assert!(established.send(Mail::from(LISTED)).is_rejected());
    wait_until_at_rest(&daemon);
    assert!(peak_megabytes(&daemon) < 100);
}

#[test]
fn a_flood_leaves_descriptors_for_a_reload() {
    let site = Site::blocking("other.test", "watch = false");
    let limited = site.command_after("ulimit -n 128", &["serve", "--policy=inet:127.0.0.1:0"]);
    let daemon = site.spawn(limited).ready();
    let _flood: Vec<_> = (0..300).map(|_| tcp(&daemon, "policy")).collect();
    assert!(!daemon.policy().blocks(LISTED));
    site.write("block.txt", LISTED);
    site.run(&["reload"]).ok();
    assert!(daemon.policy().blocks(LISTED));
}

#[test]
fn running_out_of_descriptors_starves_nobody() {
    let daemon = Site::blocking(LISTED, "").serve(&["policy"]);
    let open = daemon.descriptors() as u64;
    let few = Rlimit { current: Some(open + 10), maximum: Some(open + 10) };
    daemon.limit(Resource::Nofile, few);
    let _flood: Vec<_> = (0..40).map(|_| tcp(&daemon, "policy")).collect();
    assert!(daemon.policy().blocks(LISTED));
    daemon.log_line("cannot accept");
    wait_until_at_rest(&daemon);
}

#[test]
fn large_unfinished_requests_share_a_budget() {
    let daemon = Site::blocking(LISTED, "").serve(&["policy"]);
    let almost_whole = vec![b'x'; 1_500_000];
    let begin = |_| {
        let mut stream = tcp(&daemon, "policy");
        _ = stream.write_all(&almost_whole);
        stream
    };
    let _flood: Vec<_> = (0..200).map(begin).collect();
    wait_until_at_rest(&daemon);
    assert!(daemon.policy().blocks(LISTED));
    assert!(peak_megabytes(&daemon) < 200, "{}", peak_megabytes(&daemon));
}

#[test]
fn a_client_that_never_reads_is_not_buffered_for() {
    let daemon = Site::blocking(LISTED, "").serve(&["policy"]);
    let mut deaf = tcp(&daemon, "policy");
    deaf.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let requests = "sender=a\n\n".repeat(10_000);
    assert!((0..2000).any(|_| deaf.write_all(requests.as_bytes()).is_err()));
    assert!(daemon.policy().blocks(LISTED));
    wait_until_at_rest(&daemon);
    assert!(peak_megabytes(&daemon) < 100);
}

#[test]
fn large_messages_are_deferred_and_never_cut_off() {
    let daemon = Site::blocking(LISTED, "").serve(&["milter"]);
    let long = format!("<{}@rcpt.test>", "r".repeat(100_000));
    let usual = Mail { headers: &[("From", LISTED)], ..Mail::from("<>") };
    let large = Mail { recipients: &[&*long; 40], ..usual };
    let mut milters: Vec<_> = (0..10).map(|_| daemon.milter()).collect();
    let begun: Vec<_> = milters.iter_mut().map(|milter| milter.send_envelope(large)).collect();
    assert!(begun[9].verdict.starts_with("452 "));
    assert!(daemon.milter().send(usual).is_rejected());
    for (milter, begun) in milters.iter_mut().zip(begun).take(9) {
        assert!(milter.send_content(large, begun).is_rejected());
    }
    assert!(milters[9].send(large).refused.is_empty());
}

#[test]
fn an_idle_connection_is_closed_unless_it_carries_an_smtp_session() {
    let daemon = Site::blocking(LISTED, "listen.idle_timeout = '1s'").serve(&["milter", "policy"]);
    let (mut session, mut policy) = (daemon.milter(), tcp(&daemon, "policy"));
    policy.write_all(b"sender=a\n\n").unwrap();
    assert_eq!(tcp(&daemon, "milter").read(&mut [0]).unwrap(), 0);
    assert_eq!(std::io::read_to_string(policy).unwrap(), "action=DUNNO\n\n");
    assert!(session.send(Mail::from(LISTED)).is_rejected());
}

#[test]
fn many_senders_are_not_multiplied_by_many_recipients() {
    let addresses =
        |count, domain| (0..count).map(|n| format!("<u{n}@{domain}>")).collect::<Vec<_>>();
    let recipients = addresses(999, "rcpt.test");
    let recipients = &recipients.iter().map(String::as_str).collect::<Vec<_>>();
    let verdict = |daemon: &Daemon, senders| {
        let headers = &[("From", &*addresses(senders, "spam.test").join(","))];
        daemon.milter().send(Mail { recipients, headers, ..Mail::from("<>") }).verdict
    };
    let general = Site::blocking("spam.test", "").serve(&["milter"]);
    assert!(verdict(&general, 998).starts_with("550 5.7.1"));
    assert!(peak_megabytes(&general) < 100);

    let personal = Site::blocking("spam.test recipient=rcpt.test", "").serve(&["milter"]);
    assert!(verdict(&personal, 10).starts_with("550 5.7.1"));
    assert!(verdict(&personal, 998).starts_with("550 5.6.0"));
}

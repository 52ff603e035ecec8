//! `bloomgate opensmtpd-filter`, with the test in smtpd's place.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::net::UnixListener;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::tls::self_signed;
use crate::support::{BLOOMGATE, Site};

pub struct Filter {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Filter {
    pub fn start(policy: &str, flags: &[&str]) -> Self {
        let mut command = Command::new(BLOOMGATE);
        command.args(["opensmtpd-filter", "--policy", policy]).args(flags);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut filter = Self { child, lines };
        filter.write("config|protocol|0.7\nconfig|ready");
        while filter.lines.next().unwrap().unwrap() != "register|ready" {}
        filter
    }

    fn write(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn request(&mut self, client: u8, phase: &str, text: &str) {
        self.write(&format!(
            "filter|0.7|1.0|smtp-in|{phase}|{client:016x}|0000000000000007|{text}"
        ));
    }

    /// The next result, which must be for this client.
    fn result(&mut self, client: u8) -> String {
        let line = self.lines.next().unwrap().unwrap();
        let start = format!("filter-result|{client:016x}|0000000000000007|");
        line.strip_prefix(&start).unwrap_or_else(|| panic!("{line}")).into()
    }

    /// The result at RCPT.
    pub fn envelope(&mut self, sender: &str) -> String {
        self.request(1, "mail-from", sender);
        assert_eq!(self.result(1), "proceed");
        self.request(1, "rcpt-to", "user@rcpt.test");
        self.result(1)
    }

    /// Returns its warnings.
    pub fn finish(mut self) -> String {
        drop(self.child.stdin.take());
        let output = self.child.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn without_a_daemon_mail_is_deferred_or_accepted_as_asked() {
    let site = Site::new("", &[]);
    let nowhere = format!("unix:{}", site.path("policy").display());
    for (fallback, result) in [("defer", "reject|451 4.3.0 "), ("accept", "proceed")] {
        let mut filter = Filter::start(&nowhere, &["--timeout=10ms", "--on-error", fallback]);
        filter.write("not|a|line of smtpd's");
        assert!(filter.envelope("a@x.test").starts_with(result));
        assert!(filter.finish().contains(&format!("no answer from {nowhere}")));
    }
}

#[test]
fn a_question_waits_for_a_daemon_that_is_starting() {
    let site = Site::blocking("x.test", "listen.policy = 'unix:policy'");
    let policy = format!("unix:{}", site.path("policy").display());
    let mut filter = Filter::start(&policy, &["--timeout=60s"]);
    filter.request(1, "mail-from", "a@x.test");
    filter.request(1, "rcpt-to", "user@rcpt.test");
    assert_eq!(filter.result(1), "proceed");
    let _daemon = site.serve(&[]);
    assert!(filter.result(1).starts_with("reject|550 5.7.1 "));
    assert_eq!(filter.finish(), "");
}

#[test]
fn over_tls_each_side_checks_the_other() {
    let settings = "listen.policy = 'tls:127.0.0.1:0'\n\
                    listen.tls = { certificate = 'a.pem', key = 'a.key', client_ca = 'b.pem' }";
    let site = Site::blocking("x.test", settings);
    site.write_identity("a", &self_signed());
    site.write_identity("b", &self_signed());
    let daemon = site.serve(&[]);
    let result = |ca, own, timeout| {
        let file = |flag, name, kind| format!("--{flag}={}.{kind}", site.path(name).display());
        let files =
            [file("ca", ca, "pem"), file("certificate", own, "pem"), file("key", own, "key")];
        let flags = [&files[0], &files[1], &files[2], "--timeout", timeout];
        let mut filter = Filter::start(&daemon.socket("policy").to_string(), &flags);
        (filter.envelope("a@x.test"), filter.finish()).0
    };
    assert!(result("a", "b", "60s").starts_with("reject|550 "));
    assert!(result("b", "b", "300ms").starts_with("reject|451 "));
    assert!(result("a", "a", "300ms").starts_with("reject|451 "));
}

#[test]
fn a_slow_answer_holds_up_no_other_client() {
    let site = Site::new("", &[]);
    let service = UnixListener::bind(site.path("policy")).unwrap();
    let policy = format!("unix:{}", site.path("policy").display());
    let mut filter = Filter::start(&policy, &["--timeout=60s"]);
    let connections = [1, 2].map(|client| {
        filter.request(client, "rcpt-to", "user@rcpt.test");
        (client, service.accept().unwrap().0)
    });
    for (client, mut connection) in connections.into_iter().rev() {
        connection.read_to_end(&mut Vec::new()).unwrap();
        connection.write_all(b"action=DUNNO\n\n").unwrap();
        drop(connection);
        assert_eq!(filter.result(client), "proceed");
    }
    assert_eq!(filter.finish(), "");
}

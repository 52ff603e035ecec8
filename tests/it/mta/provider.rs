//! A hosting provider: Postfix sends to Postfix, and Dovecot files the mail by the manual's script.

use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::sandbox::{execute, isolated, start, write};
use super::*;
use crate::fleet::server::Redis;
use crate::support::postfix::{Postfix, queue_id};

const CLIENTS: &str = "smtp unix - - n - - smtp\nlmtp unix - - n - - lmtp\nretry unix - - n - - error\n\
                       scache unix - - n - 1 scache\nflush unix n - n 1000? 0 flush\n";
/// A mailbox's name says what its owner has chosen.
const KINDS: [&str; 4] = ["plain", "blocks", "allows", "tags"];
const MAILBOXES_OF_A_KIND: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Inbox,
    Junk,
    Bounced,
}

/// Everybody blocks `all.test` and tags `bulk.test`.
fn alone(mailbox: &str, domain: &str) -> Fate {
    match (mailbox.split('-').next().unwrap(), domain) {
        ("abuse" | "allows", _) => Fate::Inbox,
        ("blocks", "pest") | (_, "all") => Fate::Bounced,
        ("tags", "pest") | (_, "bulk") => Fate::Junk,
        _ => Fate::Inbox,
    }
}

fn for_each_mailbox(lines: impl Fn(&str, &str) -> String) -> String {
    let mailboxes = KINDS.iter().flat_map(|kind| (0..MAILBOXES_OF_A_KIND).map(move |n| (kind, n)));
    mailboxes.map(|(kind, n)| lines(kind, &format!("{kind}-{n}@rcpt.test"))).collect()
}

/// A daemon, and the Postfix that asks it.
fn start_mx(flags: &[&str]) -> (Daemon, Postfix) {
    let own = for_each_mailbox(|kind, mailbox| match kind {
        "blocks" => format!("pest.test recipient={mailbox}\n"),
        "tags" => format!("pest.test recipient={mailbox} TAG\n"),
        "allows" => format!("all.test recipient={mailbox} OK\nbulk.test recipient={mailbox} OK\n"),
        _ => String::new(),
    });
    let site = Site::blocking(
        &format!("all.test\nbulk.test TAG\n{own}"),
        "recipients.aliases = '/etc/virtual'",
    );
    let daemon = site
        .spawn(site.command(&[&["serve", "--milter=inet:127.0.0.1:0"], flags].concat()))
        .ready();
    let milter = snippet("postfix", "8891").replace("8891", &daemon.port("milter").to_string());
    let lines =
        milter + "virtual_alias_maps=texthash:/etc/virtual\nrelay_transport=lmtp:inet:127.0.0.1:24";
    let postfix = Postfix::with_listeners(&lines, &[], CLIENTS);
    (daemon, postfix)
}

fn start_dovecot() {
    for user in ["dovecot", "dovenull"] {
        execute(&format!("useradd --system --user-group {user}"));
    }
    write("/etc/virtual", &for_each_mailbox(|_, mailbox| format!("alias.{mailbox} {mailbox}\n")));
    write("/var/mail/default.sieve", &snippet("recipes", "fileinto"));
    execute("chown -R mail:mail /var/mail");
    write("/etc/dovecot/dovecot.conf", include_str!("dovecot.conf"));
    start("/usr/sbin/dovecot -F", 24);
}

/// It tries the hosts in turn, and again each second.
fn start_sender(hosts: &[&Postfix]) -> Postfix {
    let hosts: Vec<_> = hosts.iter().map(|host| format!("[127.0.0.1]:{}", host.port)).collect();
    let lines = format!(
        "myhostname=sender.test\nrelay_transport=smtp\nrelayhost={}\nsmtp_dns_support_level=disabled\n\
         minimal_backoff_time=1s\nmaximal_backoff_time=1s\nqueue_run_delay=1s",
        hosts.join(",")
    );
    Postfix::with_listeners(&lines, &[], CLIENTS)
}

struct Letter {
    /// The first labels of the domains in the envelope and in `From`.
    domains: [&'static str; 2],
    recipients: Vec<String>,
}

impl Letter {
    /// Up to 50 recipients, of whom at most nine are of another kind than most.
    fn random(random: &mut Rng) -> Self {
        let usual = random.choice(KINDS).unwrap();
        let mut kinds = vec![usual; random.choice([1, 3, 41]).unwrap()];
        kinds.extend((0..random.usize(..9)).map(|_| random.choice(KINDS).unwrap()));
        let name = |(n, kind)| format!("{}{kind}-{n}@rcpt.test", ["", "alias."][n % 2]);
        let mut recipients: Vec<_> = kinds.into_iter().enumerate().map(name).collect();
        recipients.extend(random.bool().then(|| "abuse@rcpt.test".into()));
        random.shuffle(&mut recipients);
        let domains = [(); 2]
            .map(|()| random.choice(["pest", "pest", "all", "bulk", "clean", "clean"]).unwrap());
        Self { domains, recipients }
    }

    fn post(&self, number: usize, sender: &Postfix) -> Sent {
        let [envelope, author] = self.domains.map(|domain| format!("s{number}@{domain}.test"));
        let headers = format!(
            "From: {author}\nSubject: letter {number}.\nMessage-ID: <{number}@sender.test>\n"
        );
        let recipients: Vec<_> = self.recipients.iter().map(String::as_str).collect();
        Smtp::connect(sender.port).send(&envelope, &recipients, &headers)
    }
}

fn mailbox_of(recipient: &str) -> &str {
    recipient.trim_start_matches("alias.").trim_end_matches("@rcpt.test")
}

/// Waits until each recipient has the letter or its bounce is made. Also gives the attempts it took.
fn fates(letter: &Letter, number: usize, sent: &Sent, sender: &Postfix) -> (Vec<Fate>, usize) {
    let id = queue_id(sent);
    let flushed = Cell::new(0);
    let log = wait_for("the queue", || {
        let log = sender.log();
        // A retry that finds the last attempt's lock on the file is put off for a minute.
        let skipped = log.matches(&format!("{id}: skipped, still being delivered")).count();
        if skipped > flushed.replace(skipped) {
            sender.tool("postqueue", &["-f"], "").ok();
        }
        Some(log).filter(|it| it.contains(&format!("{id}: removed")))
    });
    let mut attempts = 0;
    let fate = |recipient: &String| {
        let tries: Vec<_> =
            log.lines().filter(|it| it.contains(&format!("{id}: to=<{recipient}>"))).collect();
        attempts = attempts.max(tries.len());
        if tries.last().unwrap().contains("status=bounced") {
            assert!(log.contains(&format!("{id}: sender non-delivery notification")));
            return Fate::Bounced;
        }
        let copy_in = |(folder, fate)| {
            let files =
                fs::read_dir(format!("/var/mail/boxes/{}/{folder}", mailbox_of(recipient))).ok()?;
            let mut texts = files.flatten().flat_map(|file| fs::read_to_string(file.path()));
            Some((texts.find(|text| text.contains(&format!("letter {number}.")))?, fate))
        };
        let folders = [("new", Fate::Inbox), (".Junk/new", Fate::Junk)];
        let (copy, fate) = wait_for(recipient, || folders.into_iter().find_map(copy_in));
        let is_named = |other: &&String| {
            *other != recipient && copy.contains(&format!("{}@", mailbox_of(other)))
        };
        assert_eq!(letter.recipients.iter().find(is_named), None, "{copy}");
        fate
    };
    (letter.recipients.iter().map(fate).collect(), attempts)
}

/// Returns the most attempts that any letter took.
fn each_mailbox_gets_what_it_gets_alone(count: usize, sender: &Postfix) -> usize {
    let random = &mut Rng::with_seed(14);
    let letters: Vec<_> = (0..count).map(|_| Letter::random(random)).collect();
    let posted: Vec<_> =
        letters.iter().enumerate().map(|(number, it)| it.post(number, sender)).collect();
    let mut seen = BTreeMap::new();
    for (number, (letter, sent)) in letters.iter().zip(&posted).enumerate() {
        let by_domain =
            |domain| letter.recipients.iter().map(move |it| alone(mailbox_of(it), domain));
        let [by_envelope, by_author] = letter.domains.map(by_domain);
        let expected: Vec<_> =
            by_envelope.zip(by_author).map(|(one, other)| one.max(other)).collect();
        let (fates, attempts) = fates(letter, number, sent, sender);
        assert_eq!(fates, expected, "{:?} to {:?}", letter.domains, letter.recipients);
        let is_clean = expected.iter().all(|fate| *fate == Fate::Inbox);
        assert!(attempts == 1 || !is_clean, "{:?} to {:?}", letter.domains, letter.recipients);
        *seen.entry(attempts).or_insert(0) += 1;
    }
    println!("letters by their number of attempts: {seen:?}");
    seen.into_keys().max().unwrap()
}

#[test]
#[ignore = "needs root, Postfix and .ci/mail-servers"]
fn no_copy_is_lost_and_none_names_another_recipient() {
    isolated(&["dovecot"], || {
        start_dovecot();
        let (daemon, mx) = start_mx(&[]);
        let sender = start_sender(&[&mx]);
        assert!((3..=6).contains(&each_mailbox_gets_what_it_gets_alone(30, &sender)));

        let recipients = (0..20).map(|n| format!("{}-{n}@rcpt.test", KINDS[n % 2])).collect();
        let too_many = Letter { domains: ["clean", "pest"], recipients };
        assert_eq!(
            fates(&too_many, 99, &too_many.post(99, &sender), &sender),
            (vec![Fate::Junk; 20], 1)
        );
        daemon.log_line("too many of them differ");
    });
}

#[test]
#[ignore = "needs root, Postfix, redis-server and .ci/mail-servers"]
fn two_mx_hosts_split_one_anothers_retries() {
    isolated(&["dovecot"], || {
        start_dovecot();
        let server = Redis::start("");
        let [(first, first_mx), (second, second_mx)] =
            [(); 2].map(|()| start_mx(&["--fleet", &server.url()]));
        [&first, &second].iter().for_each(|node| _ = node.log_line("in step"));
        each_mailbox_gets_what_it_gets_alone(10, &start_sender(&[&first_mx, &second_mx]));
        first.log_line("step=deferred");
        second.log_line("step=postponed");
    });
}

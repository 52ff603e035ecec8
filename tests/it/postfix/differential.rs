//! The same client, HELO and header tables, applied by Postfix itself and through the milter.

use std::process::Command;

use fastrand::Rng;

use super::{CLEAN, USER};
use crate::support::postfix::Postfix;
use crate::support::smtp::Smtp;
use crate::support::{Daemon, Site, run};

const ADDRESSES: [&str; 9] = [
    "192.0.2.7",
    "192.0.2.77",
    "192.0.2.200",
    "192.0.20.7",
    "192.1.2.7",
    "198.51.100.7",
    "2001:db8:1:2::7",
    "2001:db8:1:3::7",
    "2001:db8:2::7",
];
const HOSTS: [&str; 9] = [
    "a.test",
    "x.a.test",
    "Y.X.a.test",
    "xa.test",
    "dsl-192-0-2-7.pool.b.example",
    "7.2.0.192.b.example",
    "mail.b.example",
    "ppp77.c.example",
    "unknown",
];
const HELOS: [&str; 5] = ["localhost", "PC_7.lan", "192.0.2.7", "[198.51.100.7]", "User"];
const HEADERS: [&str; 12] = [
    "Subject: You won a PRIZE",
    "Subject: Re: prize\n\tdraw",
    "Subject:no blank",
    "subject:   Minutes  of May",
    "Subject: =?utf-8?b?cHJpemU=?=",
    "From: \"Prize Desk\" <desk@a.test>",
    "From: ann@x.a.test",
    "To: undisclosed-recipients:;",
    "X-Mailer: Bulk 2.0",
    "X-Spam-Flag: YES",
    "Received: from pc7 (pc7.b.example [198.51.100.7])\n by relay.b.example",
    "Content-Type: text/plain; charset=\"koi8-r\"",
];

/// Its file has the customary name, from which bloomgate tells the field.
struct Table {
    kind: &'static str,
    file: &'static str,
    lines: String,
}

#[derive(Clone, Debug)]
struct Mail {
    address: &'static str,
    host: &'static str,
    reverse: Option<&'static str>,
    helo: &'static str,
    /// Without any, the dialogue ends after RCPT.
    headers: String,
}

const UNLISTED: Mail = Mail {
    address: "203.0.113.9",
    host: "mta.invalid",
    reverse: None,
    helo: "mta.invalid",
    headers: String::new(),
};

impl Mail {
    /// `pass`, or the first digit of the reply code with the number of the line that decided.
    fn verdict(&self, port: u16) -> String {
        let named = |name| if name == "unknown" { "[UNAVAILABLE]" } else { name };
        let (name, reverse) = (named(self.host), named(self.reverse.unwrap_or(self.host)));
        let family = if self.address.contains(':') { "IPv6:" } else { "" };
        let client = format!("ADDR={family}{} NAME={name} REVERSE_NAME={reverse}", self.address);
        let mut smtp = Smtp::posing(port, &client, self.helo);
        let reply = if self.headers.is_empty() {
            smtp.expect(&format!("MAIL FROM:<{CLEAN}>"), "250");
            smtp.command(&format!("RCPT TO:<{}>", USER[0]))
        } else {
            smtp.send(CLEAN, USER, &self.headers).reply
        };
        let rule = reply.split_once("rule-").and_then(|(_, rest)| rest.split_once('.'));
        match &reply[..1] {
            "2" => "pass".into(),
            class => format!("{class} {}", rule.unwrap_or_else(|| panic!("{self:?}: {reply}")).0),
        }
    }
}

/// One Postfix, with two ports for each table: one applies it, and one asks a daemon that has it.
struct Both {
    postfix: Postfix,
    _daemons: Vec<Daemon>,
}

impl Both {
    fn start<'a>(tables: impl IntoIterator<Item = &'a Table>) -> Self {
        let (mut options, mut services, mut daemons) = (Vec::new(), String::new(), Vec::new());
        for (number, Table { kind, file, lines }) in tables.into_iter().enumerate() {
            let site = Site::new(&format!("[[list]]\nsource = '{file}'"), &[(file, lines)]);
            let table = format!("{kind}:{}", site.path(file).display());
            if *kind == "hash" {
                site.write_long_ago("main.cf", "compatibility_level=3.6\n");
                let mut postmap = Command::new("/usr/sbin/postmap");
                run(postmap.arg("-c").arg(site.path("")).arg(&table), "").ok();
            }
            options.push(match file.split('_').next().unwrap() {
                "header" => {
                    services += &format!(
                        "cleanup{number} unix n - n - 0 cleanup -o header_checks={table}\n"
                    );
                    format!("cleanup_service_name=cleanup{number}")
                }
                field => format!("smtpd_{field}_restrictions=check_{field}_access,{table}"),
            });
            let daemon = site.serve(&["milter"]);
            options.push(format!("smtpd_milters=inet:127.0.0.1:{}", daemon.port("milter")));
            daemons.push(daemon);
        }
        Self { postfix: Postfix::with_listeners("", &options, &services), _daemons: daemons }
    }

    /// What Postfix says, and what bloomgate says.
    fn verdicts(&self, table: usize, mail: &Mail) -> [String; 2] {
        [0, 1].map(|side| mail.verdict(self.postfix.further_ports[2 * table + side]))
    }
}

const ACCESS_ACTIONS: &[&str] =
    &["OK", "DUNNO", "450 4.7.1 #", "554 #", "DEFER #", "REJECT #", "reject #"];
const HEADER_ACTIONS: &[&str] =
    &["OK", "DUNNO", "IGNORE", "PREPEND X-Seen: yes", "REJECT #", "REJECT 5.7.0 #", "reject #"];

/// About half of the keys, in any order.
fn some_of<'a>(keys: &[&'a str], random: &mut Rng) -> Vec<&'a str> {
    let mut keys = keys.to_vec();
    random.shuffle(&mut keys);
    keys[..keys.len() / 2].into()
}

/// Each refusal has a text of its own, so that the line which decided can be compared.
fn lines(keys: &[&str], actions: &[&str], random: &mut Rng) -> String {
    let line = |(number, key)| {
        let gap = random.choice([" ", "\t", "    ", "\n  "]).unwrap();
        let action = random.choice(actions).unwrap().replace('#', &format!("rule-{number}."));
        format!("{key}{gap}{action}\n")
    };
    keys.iter().enumerate().map(line).collect()
}

/// Three tables for each of these types and file names.
fn tables(files: &[(&'static str, &'static str)], keys: &[&str], actions: &[&str]) -> Vec<Table> {
    let random = &mut Rng::with_seed(seed());
    let table =
        |(kind, file)| Table { kind, file, lines: lines(&some_of(keys, random), actions, random) };
    files.repeat(3).into_iter().map(table).collect()
}

/// `POSTFIX_SEED=7` gives other tables.
fn seed() -> u64 {
    std::env::var("POSTFIX_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// `essence` keeps the part of a verdict that must agree.
#[track_caller]
fn assert_agreement(tables: &[Table], mails: &[Mail], essence: fn(&str) -> &str) {
    let (both, mut passed) = (Both::start(tables), 0);
    for (number, Table { kind, file, lines }) in tables.iter().enumerate() {
        for mail in mails {
            let [postfix, bloomgate] = both.verdicts(number, mail);
            assert_eq!(
                essence(&postfix),
                essence(&bloomgate),
                "{mail:?} in {kind}:{file}\n{lines}"
            );
            passed += usize::from(postfix == "pass");
        }
    }
    assert!((1..tables.len() * mails.len()).contains(&passed), "{passed} mails passed");
}

fn same_line(verdict: &str) -> &str {
    verdict
}

fn same_class(verdict: &str) -> &str {
    &verdict[..1]
}

fn by_address() -> Vec<Mail> {
    ADDRESSES.map(|address| Mail { address, ..UNLISTED }).into()
}

fn by_address_or_name() -> Vec<Mail> {
    [by_address(), HOSTS.map(|host| Mail { host, ..UNLISTED }).into()].concat()
}

fn by_address_and_name() -> Vec<Mail> {
    let random = &mut Rng::with_seed(seed());
    let mail = |_| Mail {
        address: random.choice(ADDRESSES).unwrap(),
        host: random.choice(HOSTS).unwrap(),
        ..UNLISTED
    };
    (0..20).map(mail).chain([UNLISTED]).collect()
}

const DOMAIN_KEYS: [&str; 9] = [
    "a.test",
    "X.A.TEST",
    "y.x.a.test",
    "test",
    "b.example",
    "pool.b.example",
    "mail.b.example",
    "example",
    "unknown",
];
const NAME_REGEXES: [&str; 9] = [
    r"/^unknown$/",
    r"/\.a\.test$/",
    r"/^x\.?a\./",
    r"/^(dsl|ppp)-?[[:digit:]]+/",
    r"/([0-9]{1,3}-){3}/",
    r"/^mail\./",
    r"/\.EXAMPLE$/",
    r"/pool.*\..*\./",
    r"/^[0-9.]+\.b\.example$/",
];

#[test]
#[ignore = "needs Postfix with pcre, and root"]
fn client_tables_give_the_verdicts_of_postfix() {
    let partial =
        ["192.0.2", "192.0", "192", "198.51.100", "2001:db8:1:2", "2001:db8:1", "2001:db8"];
    let keys = [&DOMAIN_KEYS[..], &ADDRESSES, &partial].concat();
    let regexes = [r"/^192\.0\.2\./", r"/^192\.0\.2\.7$/", r"/^19[28]\./", "/^2001:db8:1:/"];
    let regexes = [&NAME_REGEXES[..], &regexes].concat();
    let all = |actions| {
        let hashed = [("hash", "client_access"), ("hash", "client_checks")];
        let searched = [("regexp", "client_access.regexp"), ("pcre", "client_checks.pcre")];
        let both = [tables(&hashed, &keys, actions), tables(&searched, &regexes, actions)];
        both.into_iter().flatten().collect::<Vec<_>>()
    };
    assert_agreement(&all(ACCESS_ACTIONS), &by_address_or_name(), same_line);
    // Where both match, Postfix takes the name's line, so only tables of one action must agree.
    assert_agreement(&all(&["REJECT #"]), &by_address_and_name(), same_class);
}

#[test]
#[ignore = "needs postfix and root"]
fn cidr_tables_give_the_verdicts_of_postfix() {
    let keys = [
        "192.0.2.7",
        "192.0.2.77/32",
        "[2001:db8:1:2::7]",
        "192.0.2.0/29",
        "192.0.2.64/26",
        "192.0.2.128/25",
        "192.0.2.0/24",
        "198.51.100.0/22",
        "192.0.0.0/19",
        "192.0.0.0/15",
        "192.0.0.0/5",
        "0.0.0.0/0",
        "[2001:db8:1:2::]/64",
        "2001:DB8:1:2::/63",
        "2001:db8::/46",
        "::/0",
    ];
    let files = [("cidr", "client_access.cidr"), ("cidr", "client_checks.cidr")];
    let mut all = tables(&files, &keys, ACCESS_ACTIONS);
    all.extend(tables(&files, &keys[..9], ACCESS_ACTIONS));
    assert_agreement(&all, &by_address(), same_line);
}

#[test]
#[ignore = "needs Postfix with pcre, and root"]
fn helo_tables_give_the_verdicts_of_postfix() {
    let keys =
        [&DOMAIN_KEYS[..], &["localhost", "lan", "user", "192.0.2.7", "[198.51.100.7]"]].concat();
    let regexes = [r"/^[^.]+$/", r"/\.lan$/", r"/^[0-9.]+$/", r"/^\[[0-9.]+\]$/", r"/_/"];
    let regexes = [&NAME_REGEXES[..], &regexes].concat();
    let mut all =
        tables(&[("hash", "helo_access"), ("hash", "helo_checks")], &keys, ACCESS_ACTIONS);
    let searched = [("regexp", "helo_checks.regexp"), ("pcre", "helo_access.pcre")];
    all.extend(tables(&searched, &regexes, ACCESS_ACTIONS));
    let mails: Vec<_> =
        HOSTS.into_iter().chain(HELOS).map(|helo| Mail { helo, ..UNLISTED }).collect();
    assert_agreement(&all, &mails, same_line);
}

#[test]
#[ignore = "needs Postfix with pcre, and root"]
fn header_checks_give_the_verdicts_of_postfix() {
    let regexes = [
        r"/^Subject:.*prize/",
        r"/^Subject: Re:/",
        r"/^Subject:.*prize.*draw/",
        r"/prize[[:space:]]+draw$/",
        r"/^Subject:[^ ]/",
        r"/^Subject: Minutes/",
        r"/^Subject:   Minutes  of/",
        r"/^Subject: =\?utf-8\?b\?/",
        r"/^(From|Reply-To):.*@a\.test/",
        r#"/^From: "Prize Desk"/"#,
        r"/^From:.*a\.test>?$/",
        r"/^To: undisclosed/",
        r"/^X-Mailer: Bulk [0-9]\.[0-9]$/",
        r"/^X-Spam-Flag:[[:space:]]*yes/",
        r"/^X-/",
        r"/^Received:.*198\.51\.100\..*by relay/",
        r#"/^Content-Type:.*charset="?koi8/"#,
        r"~^Content-Type: text/~",
    ];
    let all = tables(
        &[("regexp", "header_checks"), ("pcre", "header_checks.pcre")],
        &regexes,
        HEADER_ACTIONS,
    );
    let with = |headers: &[&str]| Mail { headers: headers.join("\n") + "\n", ..UNLISTED };
    assert_agreement(&all, &HEADERS.map(|header| with(&[header])), same_line);
    let random = &mut Rng::with_seed(seed());
    let several: Vec<_> = (0..10).map(|_| with(&some_of(&HEADERS, random)[..3])).collect();
    assert_agreement(&all, &several, same_class);
}

/// The tables of differences in `docs/migration.md`.
#[test]
#[ignore = "needs postfix and root"]
fn the_documented_differences_are_real() {
    let client = Mail { address: "192.0.2.7", host: "x.a.test", ..UNLISTED };
    let unconfirmed = Mail { host: "unknown", reverse: Some("x.a.test"), ..UNLISTED };
    let literal = Mail { helo: "[192.0.2.7]", ..UNLISTED };
    let with = |headers: &str| Mail { headers: headers.into(), ..UNLISTED };
    let (subject, folded) = (with("Subject: prize\n"), with("Subject: a\n prize\n"));
    let attachment = with("Content-Type: multipart/mixed; boundary=b\n\n--b\nX-Name: a.exe\n");
    let (blocks, defers, passes) = ("5 1", "4 1", "pass");
    let (clients, helos) = (("hash", "client_access"), ("hash", "helo_access"));
    let headers = ("regexp", "header_checks");
    let differences = [
        (clients, "a.test REJECT #\n192.0.2 OK", &client, [blocks, passes]),
        (clients, "a.test OK\n192.0.2.7 REJECT #", &client, [passes, blocks]),
        (clients, "a.test DEFER #\n192.0.2 REJECT #", &client, [defers, blocks]),
        (
            clients,
            "127.0.0.1 REJECT #",
            &Mail { address: "127.0.0.1", ..UNLISTED },
            [blocks, passes],
        ),
        (clients, "a.test REJECT #", &unconfirmed, [passes, blocks]),
        (("regexp", "client_access.regexp"), r"/\.7$/ REJECT #", &client, [blocks, passes]),
        (helos, "a.test REJECT #", &Mail { helo: "a.test.", ..UNLISTED }, [passes, blocks]),
        (helos, "192.0.2.7 REJECT #", &literal, [passes, blocks]),
        (headers, "/^Subject:/ WARN\n/prize/ REJECT #", &subject, [passes, blocks]),
        (headers, "/^Subject: a prize/ REJECT #", &folded, [passes, blocks]),
        (headers, r"/\.exe$/ REJECT #", &attachment, [blocks, passes]),
        (headers, "/^Received: from mta/ REJECT #", &subject, [blocks, passes]),
    ];
    let tables = differences.map(|((kind, file), lines, ..)| Table {
        kind,
        file,
        lines: lines.replace('#', "rule-1.") + "\n",
    });
    let (both, mut wrong) = (Both::start(&tables), Vec::new());
    for (number, (_, lines, mail, expected)) in differences.into_iter().enumerate() {
        let verdicts = both.verdicts(number, mail);
        wrong.extend((verdicts != expected).then(|| format!("{lines}: {verdicts:?}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

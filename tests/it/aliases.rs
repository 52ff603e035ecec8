//! Recipients that are aliases, or have an extension.

use std::os::unix::fs::FileExt;
use std::process::Command;

use bloomgate::engine::Step;
use bloomgate::explain::Explanation;

use crate::support::policy::Policy;
use crate::support::postfix::Postfix;
use crate::support::{Site, assert_says, run, wait_until};

const PEST: &str = "pest@x.test";
const VIRTUAL: &str = "\
# Aliases
shop@rcpt.test       ann@rcpt.test
Chain@rcpt.test      Shop@Rcpt.Test
shop@rcpt.test       bob@rcpt.test
team@rcpt.test       ann@rcpt.test,
# between the lines
    bob@rcpt.test
pair@rcpt.test       ann@rcpt.test cy@rcpt.test
ann+bob@rcpt.test    bob@rcpt.test
cy@rcpt.test         cy@rcpt.test, cy@outside.test
bob-jr@rcpt.test     bob-jr@rcpt.test
@other.test          @rcpt.test
@all.test            ann@rcpt.test
bob@all.test         bob@all.test
postmaster@rcpt.test ann@rcpt.test
";

fn site(entries: &str, recipients: &str, files: &[(&str, &str)]) -> Site {
    let site = Site::blocking(entries, &format!("[recipients]\n{recipients}"));
    files.iter().for_each(|(name, text)| site.write(name, text));
    site
}

/// The first word of the answer.
fn ask(policy: &mut Policy, sender: &str, recipient: &str) -> String {
    let answer = policy.ask(&[("sender", sender), ("recipient", recipient)]);
    answer.split(' ').next().unwrap().into()
}

/// By the daemon, by `check` and by `explain`.
#[track_caller]
fn assert_verdicts(site: &Site, sender: &str, blocked: &str, passed: &str) {
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();
    for (recipients, answer, status) in [(blocked, "550", 0), (passed, "DUNNO", 1)] {
        for recipient in recipients.split_whitespace() {
            assert_eq!(ask(&mut policy, sender, recipient), answer, "{recipient}");
            let explained = site.run(&["explain", sender, "--recipient", recipient]);
            assert_eq!(explained.stdout.starts_with("block"), status == 0, "{explained:?}");
            let checked = run(&mut site.command(&["check", "--recipient", recipient]), sender);
            assert_eq!(checked.status, explained.status, "{recipient}: {checked:?}");
        }
    }
}

#[test]
fn a_mailbox_blocks_under_every_address_that_leads_to_it() {
    let entries = "pest@x.test recipient=ann@rcpt.test\npest@x.test recipient=cy@rcpt.test\n";
    let site = site(entries, "aliases = 'hash:virtual'\ndelimiter = '+-'", &[("virtual", VIRTUAL)]);
    let blocked = "ann@rcpt.test ann-shop@rcpt.test shop@rcpt.test chain+x@rcpt.test \
        ann@other.test shop-x@other.test anyone@all.test pair@rcpt.test prvs=0123456789=shop@rcpt.test";
    let passed = "bob@rcpt.test team@rcpt.test ann+bob@rcpt.test bob@other.test bob+x@all.test \
        postmaster@rcpt.test postmaster@all.test ann-request@rcpt.test";
    assert_verdicts(&site, PEST, blocked, passed);
    let text = site.run(&["explain", PEST, "--recipient", "chain+x@rcpt.test"]).stdout;
    let steps = ["chain+x@rcpt.test leads to shop+x@rcpt.test", "virtual:3", "virtual:2"];
    assert_says(&text, &steps);
}

#[test]
fn several_mailboxes_get_the_mildest_treatment_and_an_alias_outranks_its_mailbox() {
    let entries = "x.test\npest@x.test recipient=ann@rcpt.test OK\n\
        x.test recipient=chain@rcpt.test\nbulk@x.test recipient=bob@rcpt.test TAG\n";
    let site = site(entries, "aliases = 'virtual'", &[("virtual", VIRTUAL)]);
    assert_verdicts(
        &site,
        PEST,
        "chain@rcpt.test bob@other.test",
        "shop@other.test team@rcpt.test",
    );
    let daemon = site.serve(&["policy"]);
    assert_eq!(ask(&mut daemon.policy(), "bulk@x.test", "team@rcpt.test"), "PREPEND");
}

#[test]
fn an_alias_is_exempt_with_its_mailbox_but_not_with_the_postmaster() {
    let table = "@rcpt.test postmaster@rcpt.test\nchief@rcpt.test boss@hq.test\n\
        help@hq.test support@hq.test\nout@hq.test support@vendor.test\nwww: root\nabuse: ann\n";
    let settings = "aliases = 'table'\n[exempt]\n\
        recipients = ['postmaster@', 'abuse@', 'root@', 'support@', 'boss@hq.test']";
    let site = site("x.test", settings, &[("table", table)]);
    let passed = "postmaster@rcpt.test chief@rcpt.test help@hq.test abuse@hq.test";
    assert_verdicts(&site, PEST, "typo@rcpt.test out@hq.test www@hq.test ann@hq.test", passed);
}

#[test]
fn a_mailbox_with_a_delimiter_in_its_name_is_known_by_its_entries_or_its_row() {
    let entries = "pest@x.test recipient=ann@rcpt.test\npest@x.test recipient=bob@rcpt.test\n\
        y.test recipient=ann-marie@rcpt.test\ny.test recipient=ann+shop@rcpt.test\n";
    let site = site(entries, "aliases = 'virtual'\ndelimiter = '+-'", &[("virtual", VIRTUAL)]);
    site.run(&["add", "y.test recipient=ann-sophie@rcpt.test"]).ok();
    let passed = "ann-marie@rcpt.test ann-marie@other.test ann-sophie@rcpt.test bob-jr@rcpt.test";
    assert_verdicts(&site, PEST, "ann+shop@rcpt.test ann-shop@rcpt.test", passed);
    site.run(&["remove", "y.test recipient=ann-sophie@rcpt.test"]).ok();
    assert_verdicts(&site, PEST, "ann-sophie@rcpt.test", "");

    let site = self::site(entries, "delimiter = ''", &[]);
    assert_verdicts(&site, PEST, "ann@rcpt.test", "ann+x@rcpt.test");
}

#[test]
fn a_table_of_mailboxes_tells_them_from_extensions() {
    let entries = "pest@x.test recipient=ann@rcpt.test\npest@x.test recipient=cy@rcpt.test\n\
        y.test recipient=ann-shop@rcpt.test\n";
    let vmailbox =
        "ann@rcpt.test ann/\nAnn-Marie@rcpt.test marie/\nann+x@rcpt.test ann/.x/\n@all.test all/\n";
    let users = "cy-lee@rcpt.test:{PLAIN}secret::\nno@@good..:{PLAIN}secret\n\
        o\"brien@rcpt.test:{PLAIN}secret\n";
    let settings = "aliases = 'virtual'\nmailboxes = ['hash:vmailbox', 'users']\ndelimiter = '+-'";
    let site =
        site(entries, settings, &[("virtual", VIRTUAL), ("vmailbox", vmailbox), ("users", users)]);
    let blocked =
        "ann@rcpt.test ann-shop@rcpt.test ann+x@rcpt.test cy-x@rcpt.test ann-marie-x@rcpt.test";
    assert_verdicts(
        &site,
        PEST,
        blocked,
        "ann-marie@rcpt.test ann-marie@other.test cy-lee@rcpt.test",
    );
    let explained = site.run(&["explain", PEST, "--recipient", "cy-x@rcpt.test"]);
    assert_says(&explained.stdout, &["is read as cy@rcpt.test with an extension"]);
    assert_says(&explained.stderr, &["users:2", "users:3"]);
    assert!(!explained.stderr.contains("secret"), "{explained:?}");
}

#[test]
fn local_aliases_hold_in_the_local_domains() {
    let aliases = "\u{feff}sales:\tAnn Lee <ann>  # since May\r\nold : sales\nme: \\me, ann\n\
        piped: ann, \"|/usr/bin/keep a, b\"\nlisted: ann, :include:/etc/members\n\
        ping: pong\npong: ping, ann\naway: shop@other.test\nbroken\n";
    let settings = "aliases = ['virtual', 'aliases']\norigin = 'mx.test'\n\
        local_domains = ['mx.test', 'rcpt.test']";
    let entries = "pest@x.test recipient=ann@rcpt.test\npest@x.test recipient=me@rcpt.test\n";
    let site = site(entries, settings, &[("virtual", VIRTUAL), ("aliases", aliases)]);
    let blocked = "sales@rcpt.test old+x@mx.test old@other.test me@mx.test away@mx.test";
    let passed = "sales@customer.test piped@mx.test listed@mx.test ping@mx.test";
    assert_verdicts(&site, PEST, blocked, passed);
    assert_says(&site.run(&["check", PEST]).stderr, &["aliases:9", "leads nowhere"]);
}

#[test]
fn an_expansion_past_the_limits_is_judged_as_written() {
    let row = |n| format!("n{n}@rcpt.test n{0}@rcpt.test n{0}@other.test\n", n + 1);
    let table: String = (0..60).map(row).chain(["@other.test @rcpt.test\n".into()]).collect();
    let entries = "pest@x.test recipient=n60@rcpt.test\npest@x.test recipient=n1@rcpt.test\n";
    let site = site(entries, "aliases = 'virtual'", &[("virtual", &table)]);
    assert_verdicts(&site, PEST, "n1@rcpt.test n52@rcpt.test", "n2@rcpt.test");
    assert_says(&site.run(&["explain", PEST, "--recipient", "n2@rcpt.test"]).stdout, &["too many"]);
}

#[test]
fn aliases_reload_as_lists_do() {
    let entries = "pest@x.test recipient=ann@rcpt.test\n";
    let site = site(entries, "aliases = 'virtual'", &[("virtual", "a@rcpt.test bob@rcpt.test\n")]);
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();
    assert_eq!(ask(&mut policy, PEST, "a@rcpt.test"), "DUNNO");
    site.write("virtual", "a@rcpt.test ann@rcpt.test\n");
    wait_until("the new row", || ask(&mut policy, PEST, "a@rcpt.test") == "550");
    site.write("virtual", "\0\0a database");
    site.run(&["reload"]).fails(&["aliases:virtual", "not text"]);
    wait_until("the status", || site.run(&["status"]).ok().contains("last good"));
    assert_eq!(ask(&mut policy, PEST, "a@rcpt.test"), "550");

    site.configure("[recipients]\naliases = 'mysql:/etc/postfix/aliases.cf'");
    site.run(&["check", PEST]).fails(&["[recipients]", "only text files"]);
}

#[test]
fn a_failed_read_of_the_aliases_is_unknown() {
    let settings = "watch = false\n[recipients]\naliases = 'virtual'";
    let site = Site::new(settings, &[("virtual", "shop@rcpt.test ann@rcpt.test\n")]);
    let daemon = site.serve(&["policy"]);
    site.run(&["add", "pest@x.test recipient=ann@rcpt.test"]).ok();
    // Without its source the index cannot be built again.
    std::fs::remove_file(site.path("virtual")).unwrap();
    let bytes = std::fs::read(site.cached_index()).unwrap();
    let row = bytes.windows(5).position(|it| it == b"shop@").unwrap();
    let index = std::fs::File::options().write(true).open(site.cached_index()).unwrap();
    index.write_all_at(b"x", row as u64).unwrap();
    let answer = ask(&mut daemon.policy(), PEST, "shop@rcpt.test");
    assert!(answer.starts_with('4') || answer.starts_with("DEFER"), "{answer}");
    assert_eq!(ask(&mut daemon.policy(), PEST, "ann@rcpt.test"), "550");
}

/// Each mailbox allows one sender of a blocked domain, so the verdicts tell where an address leads.
#[test]
#[ignore = "needs Postfix and root"]
fn addresses_lead_where_postfix_delivers() {
    let mailboxes = "ann@rcpt.test bob@rcpt.test cy@outside.test bob@all.test dee@mx.test \
        eve@mx.test";
    let mailboxes: Vec<_> = mailboxes.split(' ').collect();
    let allow = |(n, mailbox)| format!("s{n}@x.test recipient={mailbox} OK\n");
    let entries: String = mailboxes.iter().enumerate().map(allow).collect();
    let more = "bare  dee, team@other.test\nlocal@rcpt.test crew\nshop@rcpt.test eve\n";
    let aliases = "crew: dee, inner\ninner: eve\ncrew+solo: dee\n";
    let settings = "aliases = ['virtual', 'more', 'aliases']\ndelimiter = '+-'\n\
        origin = 'mx.test'\nlocal_domains = 'mx.test'\n[exempt]\nrecipients = []";
    let files = [("virtual", VIRTUAL), ("more", more), ("aliases", aliases)];
    let site = site(&format!("x.test\n{entries}"), settings, &files);
    let [first, second, aliases] =
        files.map(|(name, _)| format!("hash:{}", site.path(name).display()));
    // A process of Postfix that has found a table missing does not look again.
    site.write_long_ago("etc/main.cf", "compatibility_level=3.6\n");
    for (tool, table) in [("postmap", &first), ("postmap", &second), ("postalias", &aliases)] {
        let mut command = Command::new(format!("/usr/sbin/{tool}"));
        run(command.env("MAIL_CONFIG", site.path("etc")).arg(table), "").ok();
    }
    let postfix = Postfix::start(&format!(
        "virtual_alias_maps={first},{second}\nalias_maps={aliases}\nrecipient_delimiter=+-\n\
         mydestination=mx.test\nrelay_domains=rcpt.test,other.test,all.test\n\
         local_recipient_maps=\nmailbox_transport=discard"
    ));
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();

    for key in ["shop@rcpt.test", "chain@rcpt.test", "team@rcpt.test", "pair@rcpt.test"] {
        let row = postfix.tool("postmap", &["-q", key, &first], "").ok().to_lowercase();
        let wanted = row.split([',', ' ', '\n']).filter(|it| !it.is_empty());
        let json = site.run(&["explain", PEST, "--recipient", key, "--json"]).stdout;
        let steps = serde_json::from_str::<Explanation>(&json).unwrap().steps;
        let Step::Alias { targets, .. } = &steps[0] else { panic!("{steps:?}") };
        assert!(targets.iter().flatten().eq(wanted), "{key}: {targets:?}, not {row}");
    }
    let users = "ann ann+bob ann-x ann-x+y ann-request bob+x shop-x chain team+x pair cy local \
        local+solo bare bare-x crew crew+solo crew-x postmaster nobody";
    for domain in ["rcpt.test", "other.test", "all.test", "mx.test"] {
        for address in users.split(' ').map(|user| format!("{user}@{domain}")) {
            let sent = postfix.client("").send("a@b.test", &[&address], "From: a@b.test");
            let without_extension = |to: String| {
                let (local, domain) = to.split_once('@').unwrap();
                let user = local.split(['+', '-']).next().filter(|_| !local.ends_with("-request"));
                format!("{}@{domain}", user.unwrap_or(local)).to_lowercase()
            };
            let got: Vec<_> = postfix.delivered(&sent).into_iter().map(without_extension).collect();
            for (n, mailbox) in mailboxes.iter().enumerate() {
                let passes = ask(&mut policy, &format!("s{n}@x.test"), &address) == "DUNNO";
                assert_eq!(
                    passes,
                    got.iter().any(|it| it == mailbox),
                    "{address}, {mailbox}: {got:?}"
                );
            }
        }
    }
}

//! What an earlier release has stored must open, whole, in this one.

use std::fs;
use std::path::Path;

use bloomgate::index::FORMAT_VERSION;

use crate::support::Site;

/// The arguments of `check`, and the action or `pass`.
const VERDICTS: &str = "\
user+x@example.com = reject
tagged+news@example.com = reject
tagged@example.com = pass
firstlast@gmail.com = reject
a@mail.spam.example = reject
friend@spam.example = pass
quiet@spam.example = pass
a@alone.example = reject
a@mail.alone.example = pass
a@mail.below.example = reject
a@below.example = pass
a@xn--bcher-kva.example = reject
winner@anywhere.test = reject
<> = pass
offer1@big.deals.test = reject
promo1@shop.test = reject
held@example.com = quarantine
later@example.com = defer
dropped@example.com = discard
junk@example.com = tag
scoped@example.com --recipient ann@example.org = reject
scoped@example.com --recipient bo@example.org = pass
a@scoped.example --recipient bo@example.org = reject
sale1@x.test --recipient ann@example.org = reject
a@x.test --client 192.0.2.9 --helo mail.bad.test = reject
a@x.test --client 192.0.2.9 = pass
six@example.com --client 2001:db8::1 = reject
fingerprint@example.com = reject
sha256@example.com = reject
a@mail.sha1.example = reject";

const VERDICTS_SINCE_FORMAT_2: &str = "\
198.51.100.7 = reject
198.51.100.8 = pass
203.0.113.9 = defer
203.0.113.10 = pass
2001:db8:bad::1 = reject
client:h1.dyn.example = reject
helo:pc.lan = reject
name:JANE\u{a0}DOE = reject
subject:act\u{a0}now! --recipient ann@example.org = tag
header:List-Id:offers = reject
link:www.shop.example = reject
link:192.0.2.77 = reject
link:mailto:drop@example.net = reject
a@shop.example = pass";

#[test]
fn the_indexes_of_formats_1_and_2_give_their_verdicts() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let site = Site::blocking("", "");
    let entries = |file: &str| {
        fs::copy(fixtures.join(file), site.path("block.txt")).unwrap();
        let mut lines: Vec<_> = site
            .run(&["export"])
            .ok()
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(String::from)
            .collect();
        lines.sort();
        lines
    };
    let (mut written, mut verdicts) = (entries("index.txt"), VERDICTS.to_owned());
    assert_eq!(written.len(), 26);
    for (version, filter) in (1..=2).flat_map(|it| [(it, "bloom"), (it, "compact")]) {
        if (version, filter) == (2, "bloom") {
            written.extend(entries("index-2.txt"));
            written.sort();
            verdicts = [VERDICTS, VERDICTS_SINCE_FORMAT_2].join("\n");
        }
        let file = format!("index-{version}-{filter}");
        assert_eq!(entries(&file), written, "{file}");
        for (arguments, expected) in verdicts.lines().map(|line| line.split_once(" = ").unwrap()) {
            let ran = site.run(
                &["check", "--json"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>(),
            );
            let answer: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            assert_eq!(
                answer.get("action").unwrap_or(&answer["verdict"]),
                expected,
                "{file}: {arguments}"
            );
        }
    }
}

#[test]
fn an_index_of_the_latest_format_keeps_its_zone_values_and_settings() {
    let index =
        format!("{}/tests/fixtures/index-{FORMAT_VERSION}-bloom", env!("CARGO_MANIFEST_DIR"));
    let site = Site::blocking("", "");
    fs::copy(index, site.path("block.txt")).unwrap();
    let exported = site.run(&["export", "--as", "ip4set"]).ok();
    let mut lines: Vec<_> = exported.lines().collect();
    lines.sort();
    let expected = [
        "!192.0.2.9",
        "$NS 3600 ns.example.org",
        "$SOA 3600 ns.example.org hostmaster.example.org. 7 7200 3600 604800 300",
        "$TTL 600",
        "192.0.2.0/24 :127.0.0.3:Listed, see https://example.org/why?ip=$",
        "198.51.100.7 :127.0.0.4:Open relay",
        "203.0.113.1-203.0.113.20 :127.0.0.3:Dynamic",
    ];
    assert_eq!(lines, expected);
}

/// A release that knows only format 1 would take an entry of another field for a sender.
#[test]
fn an_index_is_of_format_1_only_if_it_holds_senders_alone() {
    for (lines, version) in [("a.test\n* client=192.0.2.0/24", 1), ("a.test\nlink:b.test", 2)] {
        let site = Site::blocking(lines, "");
        let [list, index] =
            ["block.txt", "index"].map(|name| site.path(name).display().to_string());
        site.run(&["compile", &list, "-o", &index]).ok();
        assert_eq!(fs::read(index).unwrap()[8], version, "{lines}");
    }
}

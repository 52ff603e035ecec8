//! The real rbldnsd and bloomgate get the same generated zones and queries. `docs/dns.md` lists
//! where they differ; nothing else may.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::Ipv4Addr;
use std::process::{Child, Command};

use fastrand::Rng;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType::{self, A, NS, SOA, TXT};

use super::client::{Udp, ZONE};
use super::zones::nibbles;
use crate::support::{Site, free_port, wait_until};

const KINDS: [&str; 6] = ["ip4set", "ip4tset", "ip4trie", "ip6trie", "ip6tset", "dnset"];
const SUBZONES: [&str; 4] = ["@", "one", "two.one", "three.x"];
const ZONES: usize = 42;
const QUERIES: usize = 80;

/// Entries and queries are drawn from few values, so that they nest and collide.
struct Generator(Rng);

impl Generator {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.0.usize(..all.len())]
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.0.usize(..times) == 0
    }

    fn ipv4(&mut self) -> Ipv4Addr {
        let last = self.pick(&[0, 1, 5, 64, 127, 128, 200, 255]);
        Ipv4Addr::new(
            self.pick(&[10, 11]),
            self.pick(&[0, 1, 255]),
            self.pick(&[0, 1, 2, 255]),
            last,
        )
    }

    fn ipv6(&mut self) -> String {
        let (site, net) = (self.pick(&["0", "f0", "abcd"]), self.pick(&["0", "1", "8000"]));
        format!("2001:db8:{site}:{net}::{}", self.pick(&["1", "2", "a:b"]))
    }

    fn name(&mut self) -> String {
        let labels = (0..self.0.usize(..4)).map(|_| self.pick(&["a.", "b.", "Mail."]));
        labels.collect::<String>() + self.pick(&["example", "spam.example", "x-y.org"])
    }

    fn block(&mut self, address: &str, lengths: &[u8]) -> String {
        let block: ipnet::IpNet = format!("{address}/{}", self.pick(lengths)).parse().unwrap();
        block.trunc().to_string()
    }

    /// A target, and how it is written.
    fn target(&mut self, kind: &str, is_excluded: bool) -> (String, String) {
        let (v4, v6) = (self.ipv4(), self.ipv6());
        let [a, b, c, d] = v4.octets();
        let same = |text: String| (text.clone(), text);
        match (kind, self.0.u8(..8)) {
            ("ip4tset", _) | ("ip4set" | "ip4trie", 0..3) => (format!("{v4}/32"), v4.to_string()),
            ("ip4set" | "ip4trie", 3) => (format!("{a}.{b}.{c}.0/24"), format!("{a}.{b}.{c}")),
            ("ip4set", 4) => {
                let other = self.ipv4();
                let ranges = [
                    format!("{}-{}", v4.min(other), v4.max(other)),
                    format!("{v4}-{}", d.max(130)),
                    format!("{a}.{b}.{c}-{}", c.max(2)),
                    format!("{a}.{b}-{a}.255"),
                    format!("{a}.{b}/17"),
                ];
                same(ranges[self.0.usize(..ranges.len())].clone())
            }
            ("ip4set" | "ip4trie", _) => {
                same(self.block(&v4.to_string(), &[8, 15, 16, 22, 23, 24, 25, 26, 31]))
            }
            ("ip6tset", _) if is_excluded => same(v6),
            ("ip6tset", _) => same(v6.split("::").next().unwrap().into()),
            ("ip6trie", 0..2) => (self.block(&v6, &[64]), v6.split("::").next().unwrap().into()),
            ("ip6trie", _) => same(self.block(&v6, &[32, 41, 48, 49, 64, 126, 128])),
            _ => same(format!("{}{}", self.pick(&["", "", ".", "*."]), self.name())),
        }
    }

    fn text(&mut self) -> String {
        let parts =
            ["see", "$", "$$", "$1", "$2 ", "$7", "$=", "http://x.test/?q=$#a", "a:b", "é; "];
        let words: Vec<_> = (0..self.0.usize(1..4)).map(|_| self.pick(&parts)).collect();
        let long = if self.one_in(40) { "$3".repeat(5) } else { String::new() };
        format!("{}{long}{}", self.pick(&["", "", "", "="]), words.join(" "))
    }

    fn value(&mut self) -> String {
        let code = self.pick(&["2", "3", "127.0.0.4", "127.0.1.5", "127.6", "10.1.7"]);
        match self.0.u8(..5) {
            0 => format!(":{code}"),
            1 => format!(":{code}:"),
            2 => format!(":{code} : {}", self.text()),
            _ => format!(":{code}:{}", self.text()),
        }
    }

    fn setting(&mut self) -> String {
        let line = match self.0.u8(..8) {
            0 => format!("$TTL {}", self.pick(&["0", "90", "5m", "2H", "1w"])),
            1 => "$= Base $= of $ $1".into(),
            2 => format!("$3 {}", "long ".repeat(15)),
            3 => format!("$maxrange4 {}", self.pick(&["/12", "65536", "/22"])),
            _ => {
                format!("${} {}", self.pick(&[1, 2]), self.pick(&["one", "http://y.test/$", "2 x"]))
            }
        };
        format!("{}{line}", self.pick(&["", "", "#", ";", ":"]))
    }

    fn dataset(&mut self, kind: &str) -> Vec<String> {
        let (mut lines, mut seen) = (Vec::new(), BTreeSet::new());
        for _ in 0..self.0.usize(5..40) {
            let is_excluded = kind != "ip4tset" && self.one_in(5);
            let (target, written) = self.target(kind, is_excluded);
            let mark = if is_excluded { self.pick(&["!", "! "]) } else { "" };
            let touches = kind.starts_with("ip4") && self.one_in(3);
            lines.push(match self.0.u8(..12) {
                0 => self.setting(),
                1 => self.value(),
                2 => self.pick(&["", "# a remark", "; another", "  "]).into(),
                _ if kind.ends_with("trie") && !seen.insert(target) => continue,
                3 | 4 => {
                    format!("{mark}{written}{}{}", if touches { "" } else { " " }, self.value())
                }
                5 => format!("{mark}{written}\t{}", self.text()),
                6 => format!("  {mark}{written} {} private", self.pick(&["#", ";"])),
                _ => format!("{mark}{written}"),
            });
        }
        lines
    }

    fn file(&mut self, kind: &str) -> String {
        let (ttl, serial) = (self.pick(&["0", "1h"]), self.0.u32(1..));
        let mut lines = vec![
            format!(
                "$SOA {ttl} ns1.x.test admin.x.test {serial} 2h 1h 1w {}",
                self.pick(&[30, 600])
            ),
            format!("$NS {} ns1.x.test -off.x.test ns2.x.test.", self.pick(&["0", "1d"])),
        ];
        if kind != "combined" {
            lines.extend(self.dataset(kind));
            return lines.join("\n") + "\n";
        }
        lines.push(self.setting());
        for _ in 0..self.0.usize(2..6) {
            let (kind, first, second) =
                (self.pick(&KINDS), self.pick(&SUBZONES), self.pick(&SUBZONES));
            lines
                .push(format!("$DATASET {kind}{} {first} {second} # x", self.pick(&["", ":name"])));
            lines.extend(self.dataset(kind));
        }
        lines.join("\n") + "\n"
    }

    fn query(&mut self, kinds: &[&str]) -> String {
        let kind = self.pick(kinds);
        let address = self.ipv4();
        match &kind[..3] {
            "com" => match (self.query(&KINDS), self.pick(&SUBZONES)) {
                (name, "@") => name,
                (name, subzone) => format!("{name}.{subzone}"),
            },
            "ip4" if self.one_in(10) => nibbles(&address.to_ipv6_mapped().to_string()),
            "ip4" => Ipv4Addr::from_bits(address.to_bits().swap_bytes()).to_string(),
            "ip6" => nibbles(&self.ipv6()),
            _ => self.name(),
        }
    }
}

struct Rbldnsd(Child, Udp);

impl Rbldnsd {
    /// Each data set is written `zone:type:file`.
    fn start(site: &Site, datasets: &[String]) -> Self {
        let (port, log) = (free_port(), File::create(site.path("rbldnsd.log")).unwrap());
        let mut command = Command::new("/usr/sbin/rbldnsd");
        command.args(["-n", "-a", "-t", "60", "-b", &format!("127.0.0.1/{port}")]).args(datasets);
        command.current_dir(site.path("")).stdout(log.try_clone().unwrap()).stderr(log);
        let rbldnsd = Self(command.spawn().unwrap(), Udp::at(port));
        wait_until("rbldnsd", || site.read("rbldnsd.log").contains("started"));
        rbldnsd
    }
}

impl Drop for Rbldnsd {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The records in any order. A miss above other names may be NOERROR.
fn essence(reply: &Message, name: &str) -> (Option<ResponseCode>, BTreeSet<String>) {
    let is_address = name.trim_end_matches('.').ends_with(|c: char| c.is_ascii_digit());
    let is_miss = reply.answers.is_empty() && reply.response_code != ResponseCode::ServFail;
    let records = reply.answers.iter().chain(&reply.authorities);
    let records = records.map(|record| format!("{} {}", record.ttl, record.data));
    ((is_address || !is_miss).then_some(reply.response_code), records.collect())
}

/// rbldnsd leaves out the records that do not fit, and bloomgate asks for TCP.
fn ask(udp: &Udp, name: &str, record_type: RecordType) -> Option<Message> {
    Some(udp.ask(name, record_type)).filter(|reply| !reply.truncation)
}

#[test]
#[ignore = "needs rbldnsd"]
fn rbldnsd_and_bloomgate_give_the_same_answers() {
    let seed = std::env::var("SEED").map_or(5782, |seed| seed.parse().unwrap());
    let (mut random, site) = (Generator(Rng::with_seed(seed)), Site::new("", &[]));
    let (mut settings, mut datasets, mut zones) = (String::new(), Vec::new(), Vec::new());
    for number in 0..ZONES {
        let mut kinds = vec![KINDS.get(number % 7).copied().unwrap_or("combined")];
        kinds.extend((number % 7 < 6 && random.one_in(2)).then(|| random.pick(&KINDS)));
        let files = Vec::from_iter((0..kinds.len()).map(|part| format!("z{number}-{part}")));
        let mut own = String::new();
        for (file, kind) in files.iter().zip(&kinds) {
            site.write(file, random.file(kind));
            own += &format!("[[list]]\nsource = '{file}'\nformat = '{kind}'\n");
            datasets.push(format!("z{number}.{ZONE}:{kind}:{file}"));
        }
        own += &format!("[[zone]]\nname = 'z{number}.{ZONE}'\nlists = {files:?}\n");
        settings += &own;

        // What `export` writes is served beside the files that it was made from.
        site.configure(&own);
        let form = if let [only] = kinds[..] { only } else { "combined" };
        let export = ["export", "--as", form, "--zone", &format!("z{number}.{ZONE}")];
        site.write(&format!("e{number}"), site.run(&export).ok());
        datasets.push(format!("e{number}.{ZONE}:{form}:e{number}"));
        zones.push((kinds, files));
    }
    site.configure(&settings);
    let daemon = site.serve(&["dns"]);
    let (ours, theirs) = (Udp::to(&daemon), Rbldnsd::start(&site, &datasets));
    let mut hits = BTreeMap::<&str, usize>::new();
    for (number, (kinds, files)) in zones.iter().enumerate() {
        let names: Vec<_> = (0..QUERIES).map(|_| random.query(kinds) + ".").collect();
        let listings = names.iter().flat_map(|name| [(&**name, A), (name, TXT)]);
        for (name, record_type) in listings.chain([("", SOA), ("", NS)]) {
            let Some(reply) = ask(&ours, &format!("{name}z{number}"), record_type) else {
                continue;
            };
            *hits.entry(kinds[0]).or_default() += usize::from(!reply.answers.is_empty());
            for (zone, files) in [('z', files), ('e', &vec![format!("e{number}")])] {
                let other = theirs.1.ask(&format!("{name}{zone}{number}"), record_type);
                let texts =
                    || files.iter().map(|file| site.read(file)).collect::<Vec<_>>().join("--\n");
                let (ours, theirs) = (essence(&reply, name), essence(&other, name));
                assert_eq!(
                    ours,
                    theirs,
                    "{name}{zone}{number} {record_type} in {kinds:?}:\n{}",
                    texts()
                );
            }
        }
    }
    assert!(hits.len() == 7 && hits.values().all(|&count| count > 100), "{hits:?}");
}

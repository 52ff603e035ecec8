//! The programs that bloomgate is measured against.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::Result;

use crate::bench::Bench;
use crate::command::{Timed, Usage};
use crate::lists::{List, Shape};
use crate::protocol::{Protocol, Socket, Transport, ZONE, loopback};
use crate::server::Server;
use crate::support::free_port;

pub fn rspamd(bench: &Bench, list: List, transport: Transport) -> Result<Server> {
    let part = if list.shape == Shape::Domains { "domain" } else { "addr" };
    let rule = format!(r#"type = "from"; filter = "email:{part}";"#);
    rspamd_with(bench, &[(&rule, &bench.text(list)?)], transport)
}

pub fn rspamd_with(bench: &Bench, maps: &[(&str, &Path)], transport: Transport) -> Result<Server> {
    let maps = maps.iter().map(|(rule, path)| (*rule, format!("file://{}", path.display())));
    start_rspamd(bench, maps.collect(), "", transport)
}

/// rspamd with a map of domains that it polls a web server for.
pub fn rspamd_on_url(bench: &Bench, url: String) -> Result<Server> {
    let map = (r#"type = "from"; filter = "email:domain";"#, url);
    start_rspamd(bench, vec![map], "map_watch_interval = 1s;", Transport::Inet)
}

/// A self-scanning proxy that loads no module but multimap, with a rule for each map.
fn start_rspamd(
    bench: &Bench,
    maps: Vec<(&str, String)>,
    options: &str,
    transport: Transport,
) -> Result<Server> {
    // rspamd will not start without a name server. This one is ours and is never asked.
    static NAME_SERVER: OnceLock<UdpSocket> = OnceLock::new();
    let name_server = NAME_SERVER.get_or_init(|| UdpSocket::bind(loopback(0)).expect("a port"));
    let name_server = name_server.local_addr()?;

    let home = bench.folder()?;
    let socket = Socket::free(transport, home.path(), Protocol::Milter);
    let bind = socket.to_string()["inet:".len()..].to_owned();
    let rule = |(number, (settings, map)): (usize, &(&str, String))| {
        format!(
            r#"LISTED{number} {{ {settings} map = "{map}"; prefilter = true; action = "reject"; }}"#
        )
    };
    let rules = maps.iter().enumerate().map(rule).collect::<Vec<_>>().join("\n");
    let workers = std::thread::available_parallelism()?;
    // Its compiled URL matchers are kept there, as they would be on a mail server.
    let (cache, folder) = (bench.data.display(), home.path().display());
    fs::write(home.path().join("init.lua"), "require('global_functions')()\n")?;
    let config = home.path().join("rspamd.conf");
    let settings = format!(
        r#"lua = "{folder}/init.lua";
        options {{
            filters = ""; disable_monitoring = true; disable_hyperscan = true; {options}
            pidfile = "{folder}/pid"; tempdir = "{folder}"; hs_cache_dir = "{cache}";
            url_tld = "$SHAREDIR/effective_tld_names.dat";
            dns {{ nameserver = ["{name_server}"]; }}
        }}
        logging {{ type = "console"; level = "error"; }}
        lang_detection {{ languages_enable = ["en"]; }}
        actions {{ reject = 15; }}
        modules {{ path = "$PLUGINSDIR/multimap.lua"; }}
        multimap {{ {rules} }}
        worker "rspamd_proxy" {{
            bind_socket = "{bind}"; milter = yes; count = {workers};
            upstream "local" {{ default = yes; self_scan = yes; }}
        }}"#
    );
    fs::write(&config, settings)?;
    let mut command = Server::capped("rspamd");
    command.args(["--no-fork", "--insecure", "--config"]).arg(config);
    command.args(["DBDIR", "RUNDIR", "LOCAL_CONFDIR"].map(|name| format!("--var={name}={folder}")));
    Server::spawn("rspamd", &mut command, vec![(Protocol::Milter, socket)], home)
}

pub fn rbldnsd(bench: &Bench, list: List, dataset: &str) -> Result<Server> {
    rbldnsd_on(bench, &bench.text(list)?, dataset)
}

pub fn rbldnsd_on(bench: &Bench, file: &Path, dataset: &str) -> Result<Server> {
    let (folder, address) = (file.parent().unwrap_or(file), loopback(free_port()));
    let name = file.strip_prefix(folder)?.display();
    let mut command = Server::capped("rbldnsd");
    command.args(["-n", "-a", "-b", &format!("{}/{}", address.ip(), address.port())]);
    command.arg(format!("{ZONE}:{dataset}:{name}")).current_dir(folder);
    let sockets = vec![(Protocol::Dns, Socket::Inet(address))];
    Server::spawn("rbldnsd", &mut command, sockets, bench.folder()?)
}

/// A Postfix access table in LMDB.
pub struct AccessTable<'a> {
    bench: &'a Bench,
    text: PathBuf,
}

/// A setting for a large map. With the default size, `postmap` starts again each time the map is full.
pub const LARGE_MAP: &str = "lmdb_map_size = 4000000000\n";

impl<'a> AccessTable<'a> {
    pub fn of(bench: &'a Bench, list: List) -> Result<Self> {
        Ok(Self { bench, text: bench.text_with(list, "access", " REJECT")? })
    }

    pub fn name(&self) -> String {
        format!("lmdb:{}", self.text.display())
    }

    fn database(&self) -> PathBuf {
        self.text.with_extension("access.lmdb")
    }

    pub fn postmap(&self, settings: &str) -> Result<Timed> {
        let main_cf = self.bench.scratch.join("main.cf");
        fs::write(&main_cf, settings)?;
        // Postfix waits for a file that has only just been written.
        File::open(main_cf)?.set_modified(SystemTime::UNIX_EPOCH)?;
        Ok(self.bench.program("postmap").flag("-c", &self.bench.scratch))
    }

    pub fn build(&self, settings: &str, cap_seconds: f64) -> Result<Usage> {
        _ = fs::remove_file(self.database());
        let usage = self.postmap(settings)?.arg(self.name()).cap(cap_seconds).run()?;
        if usage.was_stopped() {
            fs::remove_file(self.database())?;
        }
        Ok(usage)
    }

    pub fn built(self) -> Result<Self> {
        if !Path::exists(&self.database()) {
            self.build(LARGE_MAP, 300.0)?.finished()?;
        }
        Ok(self)
    }
}

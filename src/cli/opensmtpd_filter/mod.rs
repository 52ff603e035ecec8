//! `bloomgate opensmtpd-filter`

mod service;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;

use crate::config::DEFAULT_TAG_HEADER;
use crate::protocol::opensmtpd::{Effects, Filter, Question};
use service::Service;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    service: service::Flags,
    /// The daemon's tag_header; such headers are removed from incoming mail
    #[arg(long, value_name = "NAME", default_value = DEFAULT_TAG_HEADER)]
    tag_header: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let service = Arc::new(Service::new(args.service)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(Filter::new(args.tag_header), service));
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

/// Returns only when smtpd has gone, since smtpd stops if its filter does.
async fn serve(mut filter: Filter, service: Arc<Service>) -> Result<()> {
    let (mut stdin, mut input) = (tokio::io::stdin(), vec![0; 64 << 10]);
    let mut under_way = JoinSet::new();
    loop {
        let mut effects = Effects::default();
        tokio::select! {
            length = stdin.read(&mut input) => match length? {
                0 => return Ok(()),
                length => filter.feed(&input[..length], &mut effects),
            },
            Some(Ok((client, reply))) = under_way.join_next() => {
                filter.resume(client, reply, &mut effects);
            }
        }
        io::stdout().write_all(&effects.output)?;
        for Question { client, request } in effects.questions {
            let service = service.clone();
            under_way.spawn(async move { (client, service.ask(&request).await) });
        }
    }
}

/// smtpd logs it. Unlike `eprintln!`, this cannot panic.
fn warn(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

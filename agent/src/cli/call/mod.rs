//! `legate call`.

mod stream;

use std::fs::File;
use std::io::{Cursor, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use legate_admin::audit::admin_name;
use legate_admin::local_job;
use legate_daemon::local_call;
use legate_executor::{Call, Finished, JobStream};
use legate_policy::Period;
use legate_protocol::{Audience, HttpRequest, MAX_WHOLE_BODY_BYTES, Outcome, Sent, StreamOptions, Task};
use legate_redact::Removals;
use tokio::io::AsyncReadExt;

use self::stream::{HeadOptions, LocalStream, UploadSource};
use super::{Directories, REFUSED, output};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(
    override_usage = "legate call [OPTIONS] [CONNECTION] <URL>\n       legate call [OPTIONS] <CONNECTION> --action <NAME>"
)]
pub(super) struct Arguments {
    /// The connection to use. If you give only a whole URL, the command uses the connection that lists the
    /// URL's origin
    #[arg(value_name = "CONNECTION")]
    first: String,
    /// A whole URL, or a path such as /api/health. If you give a path, give the connection's name first
    #[arg(value_name = "URL")]
    second: Option<String>,
    /// The HTTP method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "method", visible_alias = "request", value_name = "METHOD")]
    method: Option<String>,
    /// A request header. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// The request body. Use @FILE to send a file byte for byte, or @- for standard input.
    ///
    /// As with curl, repeated values are joined with `&`, and the default content type is
    /// application/x-www-form-urlencoded. A file of over 8 MiB is streamed, and needs a content type such as
    /// application/octet-stream.
    #[arg(short, long, allow_hyphen_values = true)]
    data: Vec<String>,
    /// Before the body, print the response's status and the headers that the platform would get
    #[arg(short, long)]
    include: bool,
    /// Save the response's body in this file. The file is replaced only if the whole body arrives. On a terminal, a large download shows its progress
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The device to call, if the connection has several devices
    #[arg(long)]
    device: Option<String>,
    /// The consumer (the platform's user) that the job is for, as listed in the connection's `consumers`
    #[arg(long, default_value = "local")]
    consumer: String,
    /// Run the job as if it were for a language model. The agent then also hides each private IP address in
    /// the response, by replacing the address with a label
    #[arg(long)]
    for_model: bool,
    /// List on standard error the fields that the connection's filters removed, and how many values they masked
    #[arg(long)]
    show_removed: bool,
    /// Run this action of the connection, with --data as its JSON input
    #[arg(long, conflicts_with_all = ["second", "method", "headers"], value_name = "NAME")]
    action: Option<String>,
    /// Approve this write yourself, on a connection with `unapproved_writes = "ask"`
    #[arg(long)]
    approve: bool,
    /// How long the whole job may take, such as 30s or 2m. Without this flag, the response must start within
    /// 30s, and may then last for the connection's `max_stream_time`
    #[arg(long)]
    timeout: Option<Period>,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write the name, a colon and the value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let (call, stream) = arguments.into_call()?;
    let finished = local_job::run(&call, directories).await?;
    stream.hide_progress();
    let status = report(finished, &stream).await?;
    call.removals.as_deref().into_iter().for_each(print_removals);
    Ok(status)
}

fn print_removals(removals: &Removals) {
    let (fields, masked) = (removals.fields(), removals.masked());
    // A body that does not end in a line break would run into the list.
    output::message("");
    fields.iter().for_each(|(path, count)| output::note("removed", format!("{path} ({count})")));
    masked.iter().for_each(|(label, count)| output::note("masked", format!("{label} ({count})")));
    if fields.is_empty() && masked.is_empty() {
        output::note("removed", "nothing");
    }
}

/// A request's body that is too large to read at once.
struct Upload {
    source: UploadSource,
    length: Option<u64>,
}

impl Arguments {
    fn into_call(mut self) -> anyhow::Result<(Call, Arc<LocalStream>)> {
        let (body, upload) = read_body(&self.data, self.action.is_none())?;
        let has_data = !self.data.is_empty();
        if has_data && !self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            self.headers.push(("content-type".into(), "application/x-www-form-urlencoded".into()));
        }
        let method = self.method.as_deref().unwrap_or(if has_data { "POST" } else { "GET" }).to_uppercase();
        let sent_headers = self.headers.iter().map(|(name, _)| name.clone()).collect();
        let http = |url| Task::Http(HttpRequest { method, url, headers: self.headers });
        let (connection, task) = match (self.action, self.second) {
            (Some(name), _) => (Some(self.first), Task::Action { name }),
            (None, Some(url)) => (Some(self.first), http(url)),
            (None, None) if self.first.contains("://") => (None, http(self.first)),
            (None, None) => {
                bail!(
                    "give a connection and a path, as in `legate call grafana /api/health`, or --action, or a whole URL"
                )
            }
        };
        let mut call = local_call(connection, self.consumer, task)?;
        call.removals = self.show_removed.then(Arc::default);
        call.approved_by = self.approve.then(admin_name);
        let time_limit = self.timeout.map(|timeout| timeout.0);
        call.job.timeout_ms = time_limit.unwrap_or(DEFAULT_TIMEOUT).as_millis().try_into()?;
        (call.job.device, call.job.audience, call.body) =
            (self.device, self.for_model.then_some(Audience::Model), body.into());
        call.job.stream = Some(StreamOptions {
            credit: MAX_WHOLE_BODY_BYTES.try_into()?,
            upload: upload.is_some(),
            upload_bytes: upload.as_ref().and_then(|upload| upload.length),
            ..StreamOptions::default()
        });
        let (upload, head_options) =
            (upload.map(|upload| upload.source), HeadOptions { include: self.include, sent_headers });
        let stream = Arc::new(LocalStream::new(upload, self.output.as_deref(), head_options, time_limit)?);
        call.stream = Some(stream.clone());
        Ok((call, stream))
    }
}

/// Reads the values of `--data`. One file that is too large for a job becomes an upload, if `may_upload`.
fn read_body(values: &[String], may_upload: bool) -> anyhow::Result<(Vec<u8>, Option<Upload>)> {
    let mut parts = Vec::new();
    for data in values {
        let file = match data.strip_prefix('@') {
            None => {
                parts.push(data.clone().into_bytes());
                continue;
            }
            Some("-") => File::from(std::io::stdin().as_fd().try_clone_to_owned()?),
            Some(file) => File::open(file).with_context(|| format!("cannot read {file} for --data"))?,
        };
        let mut start = Vec::new();
        (&file)
            .take(MAX_WHOLE_BODY_BYTES as u64 + 1)
            .read_to_end(&mut start)
            .with_context(|| format!("cannot read {data}"))?;
        if start.len() <= MAX_WHOLE_BODY_BYTES {
            parts.push(start);
        } else if may_upload && values.len() == 1 {
            let length = Some(file.metadata()?).filter(|metadata| metadata.is_file() && data != "@-");
            let source = Box::pin(AsyncReadExt::chain(Cursor::new(start), tokio::fs::File::from_std(file)));
            return Ok((Vec::new(), Some(Upload { source, length: length.map(|metadata| metadata.len()) })));
        } else {
            bail!(
                "{data} is too large; a body of over 8 MiB must be the only --data of a request, and cannot be an action's input"
            );
        }
    }
    Ok((parts.join(&b'&'), None))
}

async fn report(finished: Finished, stream: &LocalStream) -> anyhow::Result<ExitCode> {
    match finished.outcome {
        Outcome::Answered { http, redactions, dropped_headers } => {
            if stream.streamed_bytes().is_none() {
                stream.print_head(&http, &dropped_headers);
            }
            if redactions > 0 {
                output::note("redactions", redactions);
            }
            match stream.write(finished.body.as_bytes()).await {
                // The reader of a pipe may leave early, as `head` does.
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
                written => written.context("cannot write the response")?,
            }
            stream.save().await.context("cannot save the response for --output")?;
            Ok(ExitCode::SUCCESS)
        }
        Outcome::Failed { error } => {
            let sent = match error.sent {
                _ if stream.streamed_bytes().is_some() => "the response is not complete",
                Sent::No => "nothing was sent",
                Sent::Maybe => "the request may have been sent",
                Sent::Yes => "the request was sent",
            };
            output::note(
                error.code.as_str(),
                format!("{} ({sent})", finished.detail.as_deref().unwrap_or(error.message())),
            );
            Ok(REFUSED.into())
        }
    }
}

//! Generates load with wrk, and measures the process that would run inside the company's network.

use std::fs;

use legate_tests::Output;
use legate_tests::lab::tool;

/// The unit of the CPU times in /proc.
const TICK_MICROS: f64 = 10_000.0;
/// The width of the first column, which fits the longest row label.
const LABEL_WIDTH: usize = 80;

/// One way to reach the origin, such as through nginx or through Legate.
pub(crate) struct Path {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) token: Option<String>,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// If a body is set, the request is a POST.
    pub(crate) body: Option<String>,
    /// The process that is measured.
    pub(crate) pid: u32,
    /// The minimum size of a successful response. A failed job also has status 200, but its response is
    /// shorter.
    pub(crate) min_bytes: u32,
}

pub(crate) struct Figures {
    pub(crate) calls: f64,
    /// The columns are calls per second, p50, p99, CPU per call, and peak memory.
    columns: [f64; 5],
}

pub(crate) fn cpu_micros(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * TICK_MICROS).sum()
}

pub(crate) fn memory_mib(pid: u32, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

impl Path {
    pub(crate) fn get(name: &str, url: String, pid: u32) -> Self {
        Self { name: name.into(), url, token: None, headers: Vec::new(), body: None, pid, min_bytes: 1024 }
    }

    pub(crate) async fn load(&self, callers: usize, seconds: u32) -> Figures {
        let mut script = String::from(
            "function done(all, times) local e = all.errors \
             print(all.requests, all.duration, all.bytes, e.connect + e.read + e.write + e.status + e.timeout, times:percentile(50), times:percentile(99)) end\n",
        );
        script
            .extend(self.token.iter().map(|token| format!("wrk.headers.Authorization = 'Bearer {token}'\n")));
        script
            .extend(self.headers.iter().map(|(name, value)| format!("wrk.headers['{name}'] = '{value}'\n")));
        script.extend(self.body.iter().map(|body| format!("wrk.method, wrk.body = 'POST', '{body}'\n")));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, script).unwrap();

        let (mut wrk, before) = (tool("wrk"), cpu_micros(self.pid));
        wrk.args([
            "-t1",
            "--timeout=10s",
            &format!("-c{callers}"),
            &format!("-d{seconds}s"),
            &self.url,
            "-s",
        ])
        .arg(file.path());
        let printed = Output::of(&mut wrk).await.ok();
        let cpu = cpu_micros(self.pid) - before;
        let numbers = Vec::from_iter(
            printed.lines().last().unwrap().split('\t').map(|word| word.parse::<f64>().unwrap()),
        );
        let [calls, micros, bytes, errors, p50, p99] = numbers.try_into().unwrap();
        assert!(
            errors == 0.0 && bytes / calls > self.min_bytes.into(),
            "{}: calls failed\n{printed}",
            self.name
        );
        Figures {
            calls,
            columns: [calls / micros * 1e6, p50, p99, cpu / calls, memory_mib(self.pid, "VmHWM")],
        }
    }
}

impl Figures {
    pub(crate) fn median_micros(&self) -> f64 {
        self.columns[1]
    }

    /// Takes the median of each column.
    pub(crate) fn median(rounds: Vec<Self>) -> Self {
        let middle = |column: usize| {
            let mut values = Vec::from_iter(rounds.iter().map(|round| round.columns[column]));
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self { calls: rounds.iter().map(|round| round.calls).sum(), columns: std::array::from_fn(middle) }
    }

    pub(crate) fn print_head(title: &str) {
        println!(
            "\n{title:<LABEL_WIDTH$}{:>9}{:>9}{:>9}{:>13}{:>10}",
            "calls/s", "p50 µs", "p99 µs", "CPU µs/call", "peak MiB"
        );
    }

    pub(crate) fn print(&self, name: &str) {
        let [rate, p50, p99, cpu, memory] = self.columns;
        println!("{name:<LABEL_WIDTH$}{rate:>9.0}{p50:>9.0}{p99:>9.0}{cpu:>13.1}{memory:>10.1}");
    }
}

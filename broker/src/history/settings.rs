//! What is recorded and watched. Times are in milliseconds, and `docs/settings.md` gives the reason
//! for each default.

const DAY: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The filters of the topics that are recorded.
    pub topics: Vec<String>,
    /// A series keeps one reading for each stretch of this length. With 0 it keeps all.
    pub interval: u64,
    pub retention: u64,
    pub quota: u64,
    pub max_series: usize,
    /// The longest that a reading waits to be written.
    pub flush: u64,
    /// The path of the JSON member that says when a reading was taken.
    pub time_field: Option<String>,
    pub alerts: Vec<AlertRule>,
    pub summaries: Vec<SummaryRule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            topics: vec!["#".into()],
            interval: 1_000,
            retention: 90 * DAY,
            quota: 256 << 20,
            max_series: 10_000,
            flush: 5 * 60_000,
            time_field: None,
            alerts: Vec::new(),
            summaries: Vec::new(),
        }
    }
}

/// A condition on each topic of a filter. It has either thresholds or `silent_for`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlertRule {
    pub name: String,
    pub filter: String,
    pub field: Option<String>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub silent_for: Option<u64>,
    /// How long a threshold must stay crossed before the alert fires.
    pub hold: u64,
    /// How far a value must come back over its threshold before the alert ends.
    pub hysteresis: f64,
    pub webhook: Option<Webhook>,
}

/// Where an alert's changes are posted.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    pub is_secure: bool,
    pub host: String,
    pub port: u16,
    /// The path and the query, which often hold a token.
    pub target: String,
    /// `USER:PASSWORD`.
    pub login: Option<String>,
}

/// Leaves out all that may be secret.
impl std::fmt::Debug for Webhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority())
    }
}

impl Webhook {
    /// The host and the port, as in a URL.
    pub fn authority(&self) -> String {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        let is_usual = self.port == if self.is_secure { 443 } else { 80 };
        let port = if is_usual { String::new() } else { format!(":{}", self.port) };
        format!("{open}{}{close}{port}", self.host)
    }
}

#[derive(Clone, Debug)]
pub struct SummaryRule {
    pub filter: String,
    pub period: u64,
    /// What the topics of the summaries start with, up to and with a `/`.
    pub prefix: String,
}

impl Default for SummaryRule {
    fn default() -> Self {
        Self { filter: String::new(), period: 0, prefix: "summary/".into() }
    }
}

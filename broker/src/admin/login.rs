//! Authentication: credentials, login cookies, and the origin of a request.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::LocalBoxFuture;
use hyper::StatusCode;
use hyper::header::{self, AsHeaderName, HeaderMap};
use hyper::http::uri::Authority;
use motemq_wire::Code;

use super::Admin;
use super::call::Call;
use super::logins::LIFETIME_S;
use super::reply::{self, Answer, ApiError, json, object};
use super::routes::Permission;
use crate::access::{Login, Secret};
use crate::admin_password;
use crate::engine::{Claim, Name, Quoted, Refusal, Transport};
use crate::transport::http::{Requester, is_proxied};

/// The user name that goes with the password, and the key under which its failures count.
const USER: &[u8] = b"admin";
const FAILURES_KEY: &str = "$admin";
/// How often an open socket is checked for a new admin password, which another process sets.
const SOCKET_CHECK: Duration = Duration::from_secs(2);

/// A login whose cookie came with a request.
struct Proved {
    digest: String,
    /// The account's key, or nothing for the admin.
    key: String,
}

/// As [`identify`], but it waits if an account's password hash must be computed.
pub async fn identify_slowly(
    admin: &Admin,
    requester: &Requester,
    headers: &HeaderMap,
    query: &str,
    permission: Permission,
) -> Result<Option<Name>, ApiError> {
    slowly(requester, || identify(admin, requester, headers, query, permission)).await
}

/// Makes a check, and makes it again if it had to wait for a password hash.
#[cfg_attr(not(feature = "hashes"), expect(unused_variables))]
async fn slowly<T>(requester: &Requester, check: impl Fn() -> T) -> T {
    let result = check();
    #[cfg(feature = "hashes")]
    if requester.gate.is_checking() {
        std::future::poll_fn(|cx| requester.gate.poll_checked(cx)).await;
        return check();
    }
    result
}

/// Checks a request's credentials, and returns their account. The admin gets the operator's.
fn identify(
    admin: &Admin,
    requester: &Requester,
    headers: &HeaderMap,
    query: &str,
    permission: Permission,
) -> Result<Option<Name>, ApiError> {
    if permission == Permission::Anyone
        || (permission == Permission::Local && is_local(requester, headers))
    {
        return Ok(None);
    }
    let (scheme, credentials) =
        header(headers, header::AUTHORIZATION).split_once(' ').unwrap_or_default();
    let decoded = BASE64_STANDARD.decode(credentials.trim()).unwrap_or_default();
    let mut pair = decoded.splitn(2, |&byte| byte == b':');
    let basic = pair.next().zip(pair.next()).filter(|_| scheme.eq_ignore_ascii_case("basic"));
    match basic {
        _ if scheme.eq_ignore_ascii_case("bearer") => {
            check_password(admin, requester, credentials.trim().as_bytes())?;
        }
        Some((USER, password)) => check_password(admin, requester, password)?,
        // A proxy in front may ask for credentials of its own.
        _ if let Some(Proved { key, .. }) = login_of(admin, headers) => match permission {
            _ if key.is_empty() => {}
            Permission::Account | Permission::Reader => return Ok(Some(Name::stored(&key))),
            _ => {
                let why = "only the admin may do this; log in with the admin password";
                return Err(Refusal::new(Code::NOT_ALLOWED, why).into());
            }
        },
        _ if permission == Permission::Account => {
            let why = "this needs an account's key and secret, or `admin` and the admin password";
            return admit(admin, requester, basic)
                .and_then(|it| it.ok_or_else(|| unauthorized(why)))
                .map(Some);
        }
        _ if permission == Permission::Reader => {
            return identify_reader(admin, requester, headers, query, basic);
        }
        _ => return Err(unauthorized("this needs the admin password; give it as user `admin`")),
    }
    Ok(Some(Name::operator()))
}

/// Refuses a browser's request from a page of another origin. Other programs send neither `Origin`
/// nor `Sec-Fetch-Site`.
pub fn check_origin(admin: &Admin, headers: &HeaderMap) -> Result<(), ApiError> {
    let origin = header(headers, header::ORIGIN);
    let own = match header(headers, "sec-fetch-site") {
        // A browser sends that only over HTTPS and to localhost, and not for a WebSocket.
        "" if headers.contains_key(header::ORIGIN) => {
            is_own_host(origin, headers) || logged_in_from(admin, origin, headers)
        }
        site => ["", "same-origin", "none"].contains(&site),
    };
    let why = format_args!(
        "a page from {} may not do this; use the broker's own console, and have any proxy pass \
         on the Host header with its port, which in nginx is proxy_set_header Host $http_host",
        Quoted(origin)
    );
    if own {
        Ok(())
    } else {
        Err(ApiError::from(Refusal::new(Code::NOT_ALLOWED, why)).in_field("Origin"))
    }
}

/// Whether `origin` has the host that the browser asked for. A page can set neither header.
fn is_own_host(origin: &str, headers: &HeaderMap) -> bool {
    let forwarded = header(headers, "x-forwarded-host").split(',').next().unwrap_or_default();
    let hosts = [header(headers, header::HOST), forwarded.trim()];
    let (_, host) = origin.split_once("://").unwrap_or_default();
    !host.is_empty() && hosts.iter().any(|own| own.eq_ignore_ascii_case(host))
}

/// Whether the request has a login that was made from `origin`. That shows the origin to be the
/// console's, even if a proxy has replaced the `Host` header.
fn logged_in_from(admin: &Admin, origin: &str, headers: &HeaderMap) -> bool {
    token_of(headers).is_some_and(|token| token.ends_with(&origin_suffix(origin)))
        && login_of(admin, headers).is_some()
}

/// What a token ends with, if its login was made from `origin`.
fn origin_suffix(origin: &str) -> String {
    format!(".{}", admin_password::digest([origin.as_bytes()]))
}

pub async fn log_in(mut call: Call) -> Answer {
    call.read_json(&["account", "password"]).await?;
    let (admin, password) = (&*call.admin, call.required("password")?.trim().as_bytes());
    let key =
        call.text("account").map(str::trim).filter(|key| key.as_bytes() != USER).unwrap_or("");
    match key {
        "" => check_password(admin, &call.requester, password)?,
        key => {
            slowly(&call.requester, || check_secret(admin, &call.requester, key, password)).await?
        }
    }
    let random = Secret::generate().map_err(|error| Refusal::new(Code::OVERLOADED, error))?;
    let prefix =
        if key.is_empty() { String::new() } else { BASE64_URL_SAFE_NO_PAD.encode(key) + "~" };
    let token =
        [&prefix, random.expose(), &origin_suffix(header(&call.headers, header::ORIGIN))].concat();
    login_of(admin, &call.headers).iter().for_each(|earlier| admin.logins.remove(&earlier.digest));
    admin.logins.add(login_digest(admin, &token, key).unwrap_or_default(), key);
    admin.logins.save().await;
    set_cookie(&call, &token, LIFETIME_S)
}

pub async fn log_out(call: Call) -> Answer {
    if let Some(login) = login_of(&call.admin, &call.headers) {
        call.admin.logins.remove(&login.digest);
        call.admin.logins.save().await;
    }
    set_cookie(&call, "", 0)
}

/// Forgets an account's logins when it is removed or gets another password. They are no longer
/// accepted anyway, but would be again if it got its old password back.
pub async fn forget_revoked(admin: Rc<Admin>) {
    let mut earlier = admin.hub.access.rules().clone();
    loop {
        let rules = admin.hub.access.rules().clone();
        let is_same =
            |key: &str| rules.accounts.contains_key(key) && rules.has_same_password(&earlier, key);
        if admin.logins.retain_accounts(is_same) {
            admin.logins.save().await;
        }
        earlier = rules;
        admin.reloader.changed.notified().await;
    }
}

/// Tells the console who is logged in, and what it needs to know to draw charts.
pub async fn describe(call: Call) -> Answer {
    #[cfg(feature = "history")]
    let history = call.admin.history.as_deref().map(super::readings::settings);
    #[cfg(not(feature = "history"))]
    let history = serde_json::Value::Null;
    let (now, started_at) = call.turn(|core| (core.engine.now(), core.samples.started_at));
    json(object! {
        "account": call.account.as_deref().filter(|key| *key != &*Name::operator()),
        "time_ms": now.wall,
        "uptime_ms": now.steady - started_at,
        "history": history,
    })
}

pub async fn check(_: Call) -> Answer {
    reply::done()
}

pub async fn ask_for_upgrade(_: Call) -> Answer {
    Err(ApiError::bad("Upgrade", "open this as a WebSocket"))
}

/// Checks that a WebSocket has a login. Returns its account, and a future that closes the socket
/// once the login has ended. The engine itself closes the sockets of an account that is changed.
pub fn admit_socket(
    admin: Rc<Admin>,
    requester: &Requester,
    headers: &HeaderMap,
) -> Result<(Name, LocalBoxFuture<'static, ()>), ApiError> {
    check_origin(&admin, headers)?;
    let account = identify(&admin, requester, headers, "", Permission::Account)?;
    let account = account.ok_or_else(|| unauthorized("log in first"))?;
    let is_admin = account == Name::operator();
    let (login, password, peer) =
        (login_of(&admin, headers), admin.password.digest(), requester.peer.address);
    let guard = async move {
        loop {
            let _ = tokio::time::timeout(SOCKET_CHECK, admin.logins.changed.notified()).await;
            let logged_out =
                login.as_ref().is_some_and(|it| !admin.logins.has(&it.digest, &it.key));
            if logged_out || (is_admin && admin.password.digest() != password) {
                let why = "this login has ended; log in again";
                admin.hub.turn(|core| core.engine.close_clients(|_, it| it.address == peer, why));
            }
        }
    };
    Ok((account, Box::pin(guard)))
}

fn check_secret(
    admin: &Admin,
    requester: &Requester,
    key: &str,
    secret: &[u8],
) -> Result<(), ApiError> {
    // A broker without accounts admits any key as anonymous, and a certificate outranks a key.
    match admit(admin, requester, Some((key.as_bytes(), secret)))? {
        Some(account)
            if *account == *key && admin.hub.access.rules().accounts[key].has_password() =>
        {
            Ok(())
        }
        _ => Err(unauthorized("the access key or the secret is wrong; check both")),
    }
}

fn check_password(admin: &Admin, requester: &Requester, tried: &[u8]) -> Result<(), ApiError> {
    let (access, address) = (&admin.hub.access, requester.peer.address.ip());
    let now = admin.hub.turn(|core| core.engine.now().steady);
    access.check_login(now, address, FAILURES_KEY).map_err(too_many)?;
    if admin.password.matches(tried) {
        return Ok(());
    }
    access.fail_login(now, address, FAILURES_KEY, tried);
    let line = format_args!("a wrong admin password came from {}", address.to_canonical());
    admin.hub.turn(|core| core.log_warning(line));
    let why = match admin.password {
        admin_password::Password::Set(_) => {
            "the password is wrong; it is the setting admin.password"
        }
        _ => {
            "the password is wrong; `motemq reset-password` on the broker's machine makes a new one"
        }
    };
    Err(unauthorized(why).in_field("password"))
}

/// Decides as on a WebSocket's hello. `None` is anonymous.
fn identify_reader(
    admin: &Admin,
    requester: &Requester,
    headers: &HeaderMap,
    query: &str,
    basic: Option<(&[u8], &[u8])>,
) -> Result<Option<Name>, ApiError> {
    // A page sends no `Origin` to its own site, and its site can be a name that resolves to here.
    let origin = match header(headers, header::ORIGIN) {
        "" => format!("http://{}", header(headers, header::HOST)),
        origin => origin.into(),
    };
    let is_hidden = is_proxied(headers) && !requester.is_forwarded;
    requester.gate.note_request(is_hidden, Some(&origin)).map_err(|it| unauthorized(&it.reason))?;
    let value = |name| {
        let value = query.split('&').find_map(|pair| pair.strip_prefix(name));
        value.map(|it| Vec::from_iter(percent_encoding::percent_decode_str(it)))
    };
    let (key, secret) = (value("ak="), value("sk=").unwrap_or_default());
    admit(admin, requester, basic.or(key.as_deref().map(|key| (key, &secret[..]))))
}

/// Checks an account's key and secret, or that the requester may do without.
fn admit(
    admin: &Admin,
    requester: &Requester,
    basic: Option<(&[u8], &[u8])>,
) -> Result<Option<Name>, ApiError> {
    let key = basic.map(|(key, _)| String::from_utf8_lossy(key)).unwrap_or_default();
    let login = basic.map(|(_, secret)| Login { key: &key, secret });
    admin.hub.turn(|core| match requester.gate.admit(core.engine.now().steady, login) {
        Ok(account) => Ok(account),
        Err(refusal) if refusal.code != Code::NOT_ALLOWED => Err(too_many(refusal)),
        Err(refusal) if login.is_some() => {
            core.reject_claim(requester.peer, Claim::new("", &key), &refusal);
            Err(unauthorized(&refusal.reason))
        }
        Err(refusal) => Err(unauthorized(&format!(
            "{}, or give `admin` and the admin password",
            refusal.reason
        ))),
    })
}

/// Whether the request is from a program on this machine. `Host` is checked against DNS rebinding:
/// a page can make its own name resolve to loopback, but its requests then carry that name.
fn is_local(requester: &Requester, headers: &HeaderMap) -> bool {
    let authority = header(headers, header::HOST).parse::<Authority>();
    let host = authority.as_ref().map_or("", |it| it.host().trim_matches(['[', ']']));
    let named_locally = !host.contains('.') || host.parse::<IpAddr>().is_ok();
    requester.peer.address.ip().to_canonical().is_loopback()
        && named_locally
        && !is_proxied(headers)
}

/// The login that a request's cookies prove. An account's token starts with its key.
fn login_of(admin: &Admin, headers: &HeaderMap) -> Option<Proved> {
    let token = token_of(headers)?;
    let key = BASE64_URL_SAFE_NO_PAD.decode(token.split_once('~').unwrap_or_default().0).ok()?;
    let key = String::from_utf8(key).ok()?;
    let digest = login_digest(admin, token, &key)?;
    admin.logins.has(&digest, &key).then_some(Proved { digest, key })
}

fn token_of(headers: &HeaderMap) -> Option<&str> {
    let name = cookie_name(headers);
    let cookies = headers
        .get_all(header::COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';').flat_map(str::from_utf8));
    let mut tokens = cookies.filter_map(|it| it.trim().strip_prefix(&name)?.strip_prefix('='));
    tokens.next()
}

/// Ties a token to the password of the account with this key, or with none to the admin's.
fn login_digest(admin: &Admin, token: &str, key: &str) -> Option<String> {
    let password = match key {
        "" => admin.password.digest()?,
        key => admin_password::digest([admin
            .hub
            .access
            .rules()
            .accounts
            .get(key)?
            .password_bytes()?]),
    };
    Some(admin_password::digest([password.as_bytes(), token.as_bytes()]))
}

/// Browsers share cookies among ports, and two brokers on one host must not log each other out.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = header(headers, header::HOST).parse::<Authority>().ok().and_then(|it| it.port_u16());
    port.map_or("motemq".into(), |port| format!("motemq-{port}"))
}

fn set_cookie(call: &Call, token: &str, seconds: u64) -> Answer {
    let name = cookie_name(&call.headers);
    let https = call.requester.peer.transport == Transport::Tls
        || header(&call.headers, header::ORIGIN).starts_with("https:");
    let secure = if https { "; Secure" } else { "" };
    // Without a `Path`, the cookie is for the folder of the URL that the browser used (RFC 6265,
    // section 5.1.4). That is `/api/v1`, below any path that a proxy has put in front.
    let cookie = format!("{name}={token}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    let mut reply = reply::done()?;
    reply::set_header(&mut reply, header::SET_COOKIE, &cookie);
    Ok(reply)
}

/// A header's text, or else nothing.
pub fn header(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or("")
}

/// The challenge is Bearer. With Basic, a browser would prompt for the password, and then send it
/// with every request.
fn unauthorized(why: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", why)
        .with_header(header::WWW_AUTHENTICATE, "Bearer realm=\"MoteMQ\"")
}

fn too_many(refusal: Refusal) -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too-many-attempts", refusal.into_reason())
        .with_header(header::RETRY_AFTER, 60)
}

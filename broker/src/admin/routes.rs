//! Which handler answers a request, and who may make it.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};

use super::call::Call;
use super::reply::{Answer, ApiError};
use super::{
    Admin, accounts, clients, dashboards, files, login, messages, metrics, publish, queue_actions,
    queues, schedules, status, topics,
};
use crate::engine::Quoted;
use crate::transport::http::Requester;

pub const SOCKET: &str = "/api/v1/socket";

struct Route {
    permission: Permission,
    method: Method,
    /// A level in braces is a parameter.
    path: &'static str,
    query: &'static [&'static str],
    handle: fn(Call) -> LocalBoxFuture<'static, Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Anyone,
    /// A program on this machine, or the admin.
    Local,
    /// Whoever could subscribe, or the admin.
    Reader,
    /// An account, or the admin.
    Account,
    Admin,
}

macro_rules! routes {
    ($($(#[$condition:meta])? $permission:ident $method:ident $path:literal $($name:ident)* => $handle:path;)+) => {
        &[$($(#[$condition])? Route {
            permission: Permission::$permission,
            method: Method::$method,
            path: $path,
            query: &[$(stringify!($name)),*],
            handle: |call| Box::pin($handle(call)),
        }),+]
    };
}

static ROUTES: &[Route] = routes! {
    Anyone GET "/healthz" => status::health;
    Local GET "/metrics" => metrics::metrics;
    Admin GET "/api/v1/openapi.json" => files::description;
    Anyone POST "/api/v1/login" => login::log_in;
    Admin GET "/api/v1/login" => login::check;
    Anyone DELETE "/api/v1/login" => login::log_out;
    Account GET "/api/v1/me" => login::describe;
    Account GET "/api/v1/socket" => login::ask_for_upgrade;
    Admin GET "/api/v1/status" => status::status;
    Admin GET "/api/v1/history" span => status::history;
    Admin POST "/api/v1/snapshot" => status::save;
    Account POST "/api/v1/publish" topic qos retain delay_ms at_ms ttl_ms taken_at_ms => publish::publish;
    Account GET "/api/v1/topics" filter topics device search after limit => topics::list;
    Account GET "/api/v1/topic" topic => topics::show;
    Admin GET "/api/v1/tree" under after limit => topics::tree;
    Admin DELETE "/api/v1/retained" topic => topics::clear_retained;
    Admin GET "/api/v1/queues" kind search order after limit => queues::list;
    Admin GET "/api/v1/queues/{queue}" => queues::show;
    Admin DELETE "/api/v1/queues/{queue}" => queue_actions::delete;
    Admin PUT "/api/v1/queues/{queue}/policy" expected dry_run => queue_actions::set_policy;
    Admin GET "/api/v1/queues/{queue}/messages" state after limit => messages::list;
    Admin DELETE "/api/v1/queues/{queue}/messages" most through => queue_actions::purge;
    Admin GET "/api/v1/queues/{queue}/messages/{position}" => messages::payload;
    Admin POST "/api/v1/queues/{queue}/retry" position => queue_actions::retry;
    Admin POST "/api/v1/queues/{queue}/replay" position => queue_actions::replay;
    Admin DELETE "/api/v1/queues/{queue}/dead-letters" position most => queue_actions::delete_dead_letters;
    Admin GET "/api/v1/schedules" order search after limit => schedules::list;
    Admin DELETE "/api/v1/schedules/{id}" => schedules::cancel;
    Admin GET "/api/v1/clients" state device search after limit => clients::list;
    Admin DELETE "/api/v1/clients/{id}" => clients::disconnect;
    Admin GET "/api/v1/accounts" search after limit => accounts::list;
    Admin POST "/api/v1/accounts" => accounts::add;
    Admin DELETE "/api/v1/accounts/{key}" => accounts::remove;
    Admin PUT "/api/v1/accounts/{key}/rules" => accounts::set_rules;
    Admin POST "/api/v1/accounts/{key}/rotate" => accounts::rotate;
    Account GET "/api/v1/dashboards" => dashboards::list;
    Admin PUT "/api/v1/dashboards/{id}" => dashboards::put;
    Admin DELETE "/api/v1/dashboards/{id}" => dashboards::delete;
    #[cfg(feature = "history")]
    Reader GET "/api/v1/readings" topic field from to step format ak sk => super::readings::export;
    #[cfg(feature = "history")]
    Reader GET "/api/v1/series" topic after limit ak sk => super::readings::list;
    #[cfg(feature = "history")]
    Admin DELETE "/api/v1/series" topic field => super::readings::delete;
    #[cfg(feature = "history")]
    Admin GET "/api/v1/alerts" => super::alerts::list;
    #[cfg(feature = "history")]
    Admin PUT "/api/v1/alerts/{name}" keep_webhook => super::alerts::put;
    #[cfg(feature = "history")]
    Admin DELETE "/api/v1/alerts/{name}" => super::alerts::delete;
};

pub async fn dispatch(
    admin: Rc<Admin>,
    requester: Requester,
    request: Request<Incoming>,
) -> Answer {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    // HEAD is routed as GET, and hyper leaves out the body.
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let on_path = || ROUTES.iter().filter(|route| route.fits(path));
    let route = on_path().find(|route| route.method == method);
    if on_path().next().is_none() && !path.starts_with("/api/") && method == Method::GET {
        return files::serve(path, &head.headers);
    }
    if method != Method::GET {
        login::check_origin(&admin, &head.headers)?;
    }
    let permission = route.map_or(Permission::Admin, |route| route.permission);
    let query = head.uri.query().unwrap_or("");
    let account =
        login::identify_slowly(&admin, &requester, &head.headers, query, permission).await?;
    let Some(route) = route else {
        let allowed: Vec<_> = on_path().map(|route| route.method.as_str()).collect();
        return Err(unrouted(path, &allowed.join(", ")));
    };
    let in_path = route.path.split('/').zip(path.split('/')).filter_map(|(level, value)| {
        let name = level.strip_prefix('{')?.strip_suffix('}')?;
        Some((name, percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()))
    });
    let mut params = in_path.collect();
    // A monitor may add what it likes to a health check.
    if permission != Permission::Anyone {
        super::call::read_query(query, route.query, &mut params)?;
    }
    (route.handle)(Call { admin, requester, account, headers: head.headers, body, params }).await
}

/// Whether pages from other origins may ask for a path.
pub fn is_for_readers(path: &str) -> bool {
    ROUTES.iter().any(|route| route.permission == Permission::Reader && route.fits(path))
}

impl Route {
    fn fits(&self, path: &str) -> bool {
        let mut levels = path.split('/');
        let fits = |own: &str| levels.next().is_some_and(|it| it == own || own.starts_with('{'));
        self.path.split('/').all(fits) && levels.next().is_none()
    }
}

fn unrouted(path: &str, allowed: &str) -> ApiError {
    let path = Quoted(path);
    if allowed.is_empty() {
        return ApiError::not_found(format_args!("there is no {path}; see /api/v1/openapi.json"));
    }
    let why = format_args!("{path} does not take this method; use {allowed}");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", why)
        .with_header(header::ALLOW, allowed)
}

#[cfg(all(test, feature = "history"))]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_description_has_exactly_these_routes_and_parameters() {
        let api: Value = serde_json::from_str(include_str!("openapi.json")).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in api["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let params = operation["parameters"].as_array().into_iter().flatten();
                let params = params.map(|param| match param["$ref"].as_str() {
                    Some(target) => api.pointer(&target[1..]).unwrap(),
                    None => param,
                });
                let params =
                    params.map(|p| (p["in"].as_str().unwrap(), p["name"].as_str().unwrap()));
                let open = operation["security"].as_array().is_some_and(Vec::is_empty);
                described.insert((
                    method.to_uppercase(),
                    &**path,
                    BTreeSet::from_iter(params),
                    open,
                ));
            }
        }
        let routed = BTreeSet::from_iter(ROUTES.iter().map(|route| {
            let in_path = route.path.split(['{', '}']).skip(1).step_by(2).map(|n| ("path", n));
            let params = in_path.chain(route.query.iter().map(|&name| ("query", name)));
            (
                route.method.to_string(),
                route.path,
                params.collect(),
                route.permission == Permission::Anyone,
            )
        }));
        assert_eq!(Vec::from_iter(described.symmetric_difference(&routed)), [] as [&_; 0]);
    }
}

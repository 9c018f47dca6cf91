//! Saved dashboards. The admin changes them, and an account sees the tiles that its rights allow.

use std::io;
use std::path::Path;

use motemq_wire::Code;
use serde::Deserialize;

use super::call::Call;
use super::reply::{self, Answer, ApiError, json, object, word};
use crate::dashboards::{Dashboard, Dashboards};
use crate::engine::{Quoted, Refusal};

const MAX_BODY: usize = 64 * 1024;

pub async fn list(call: Call) -> Answer {
    let Dashboards { mut dashboards, .. } = with_file(&call, Dashboards::load).await?;
    if let Some(rights) = call.rights() {
        dashboards.retain_mut(|dashboard| dashboard.restrict(&rights));
    }
    json(object! { "items": word(dashboards) })
}

pub async fn put(mut call: Call) -> Answer {
    let body = call.read_value(MAX_BODY).await?;
    let mut new = Dashboard::deserialize(body).map_err(|error| ApiError::bad("body", error))?;
    new.id = call.required("id")?.into();
    new.check().map_err(|why| ApiError::bad("body", why))?;
    let (title, version) = (Quoted(&new.id).to_string(), new.version.saturating_add(1));
    let put = move |folder: &Path| {
        let mut all = Dashboards::load(folder)?;
        let index = all.dashboards.iter().position(|old| old.id == new.id);
        if std::mem::replace(&mut new.version, version)
            != index.map_or(0, |it| all.dashboards[it].version)
        {
            return Ok(false);
        }
        match index {
            Some(index) => all.dashboards[index] = new,
            None => all.dashboards.push(new),
        }
        all.save(folder).map(|()| true)
    };
    if !with_file(&call, put).await? {
        let why = "someone else has changed or deleted this dashboard meanwhile; look at it again";
        return Err(ApiError::conflict(why).in_field("version"));
    }
    call.log(format_args!("saved the dashboard {title}"));
    json(object! { "version": version })
}

pub async fn delete(call: Call) -> Answer {
    let id = call.required("id")?.to_owned();
    let title = Quoted(&id).to_string();
    let delete = move |folder: &Path| {
        let mut all = Dashboards::load(folder)?;
        let Some(index) = all.dashboards.iter().position(|it| it.id == id) else {
            return Ok(false);
        };
        all.dashboards.remove(index);
        all.save(folder).map(|()| true)
    };
    if !with_file(&call, delete).await? {
        return Err(
            ApiError::not_found(format_args!("there is no dashboard {title}")).in_field("id")
        );
    }
    call.log(format_args!("deleted the dashboard {title}"));
    reply::done()
}

/// The work holds the lock itself, since it goes on even if the client hangs up.
async fn with_file<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let folder = call.admin.dashboards.clone().lock_owned().await;
    let done = tokio::task::spawn_blocking(move || work(&folder)).await;
    done.map_err(io::Error::other).flatten().map_err(|error| {
        Refusal::new(Code::STORAGE, format_args!("cannot read or store the dashboards: {error}"))
    })
}

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use gmap_common::extract::{Collection, Json, Path, Query};
use gmap_common::input::Id;
use gmap_common::page::{Page, PageRequest};
use gmap_common::server::Caller;
use gmap_common::{ApiError, ApiResult, tenant};
use sqlx::PgConnection;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::model::{NewUser, User, UserFilter, UserUpdate};
use super::store;
use crate::state::AppState;

pub(crate) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(create_user, update_user, list_users))
        .routes(routes!(find_user, delete_user))
}

/// Create a user
#[utoipa::path(post, path = "/user", tag = "users",
    security(("bearer" = ["tenant"])),
    request_body = NewUser, responses(
    (status = 201, description = "Created", body = User, headers(("Location" = String))),
    (status = 403, description = "The tenant is locked"),
    (status = 404, description = "No such tenant"),
    (status = 409, description = "The userid is taken in this tenant"),
))]
async fn create_user(
    State(app): State<AppState>,
    caller: Caller,
    users: Collection,
    Json(new): Json<NewUser>,
) -> ApiResult<Response> {
    let tenant_id = &new.tenant.tenant_id;
    caller.require(tenant_id)?;
    app.throttle.check_tenant(tenant_id)?;
    let create = async |db: &mut PgConnection| match store::hold_tenant(db, tenant_id).await? {
        None => Ok(Err(tenant::not_found(tenant_id))),
        Some(true) => Ok(Err(tenant::locked(tenant_id))),
        Some(false) => store::insert(db, &new).await.map(Ok),
    };
    match app.database.writes(tenant_id).transaction(create).await {
        Err(error) if error.violates(store::USERID_IS_UNIQUE) => Err(ApiError::conflict(
            "user-exists",
            format!("userid: `{}` is taken in this tenant", new.userid),
        )),
        created => created?.map(|user| users.created(user.id, user)),
    }
}

/// Update a user, found by its tenant and userid
#[utoipa::path(put, path = "/user", tag = "users",
    security(("bearer" = ["tenant"])),
    request_body = UserUpdate, responses(
    (status = 200, description = "Updated", body = User),
    (status = 404, description = "No such user"),
    (status = 409, description = "The version is not the stored one"),
))]
async fn update_user(
    State(app): State<AppState>,
    caller: Caller,
    Json(update): Json<UserUpdate>,
) -> ApiResult<Json<User>> {
    let tenant_id = &update.tenant.tenant_id;
    caller.require(tenant_id)?;
    app.throttle.check_tenant(tenant_id)?;
    if let Some(user) = app
        .database
        .writes(tenant_id)
        .run(async |db| store::update(db, &update).await)
        .await?
    {
        return Ok(Json(user));
    }
    let exists = app
        .database
        .reads()
        .run(async |db| store::exists(db, tenant_id, &update.userid).await)
        .await?;
    Err(if exists {
        ApiError::version_conflict()
    } else {
        not_found()
    })
}

/// List users
#[utoipa::path(get, path = "/user", tag = "users",
    security(("bearer" = ["tenant"])),
    params(UserFilter, PageRequest), responses(
    (status = 200, description = "One page", body = Page<User>),
))]
async fn list_users(
    State(app): State<AppState>,
    caller: Caller,
    Query(mut filter): Query<UserFilter>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<User>>> {
    filter.tenant_id = caller.filter(filter.tenant_id)?;
    if let Some(tenant_id) = &filter.tenant_id {
        app.throttle.check_tenant(tenant_id)?;
    }
    let users = app
        .database
        .reads()
        .run(async |db| store::list(db, &filter, page).await)
        .await?;
    Ok(Json(page.page(users, |user| user.id)))
}

/// Read a user
#[utoipa::path(get, path = "/user/{id}", tag = "users",
    security(("bearer" = ["tenant"])),
    params(("id" = Id, Path, example = 1)), responses(
    (status = 200, description = "The user", body = User),
    (status = 404, description = "No such user"),
))]
async fn find_user(
    State(app): State<AppState>,
    caller: Caller,
    Path(id): Path<Id>,
) -> ApiResult<Json<User>> {
    existing(&app, &caller, id).await.map(Json)
}

/// Delete a user
#[utoipa::path(delete, path = "/user/{id}", tag = "users",
    security(("bearer" = ["tenant"])),
    params(("id" = Id, Path, example = 1)), responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "No such user"),
))]
async fn delete_user(
    State(app): State<AppState>,
    caller: Caller,
    Path(id): Path<Id>,
) -> ApiResult<StatusCode> {
    let user = existing(&app, &caller, id).await?;
    app.database
        .writes(&user.tenant.tenant_id)
        .run(async |db| store::delete(db, user.id).await)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Reads a user that the caller may see, and counts the request against its tenant's limits.
async fn existing(app: &AppState, caller: &Caller, Id(id): Id) -> ApiResult<User> {
    let user = app
        .database
        .reads()
        .run(async |db| store::find(db, id).await)
        .await?
        .filter(|user| caller.may_see(&user.tenant.tenant_id))
        .ok_or_else(not_found)?;
    app.throttle.check_tenant(&user.tenant.tenant_id)?;
    Ok(user)
}

fn not_found() -> ApiError {
    ApiError::not_found("user-not-found", "there is no such user")
}

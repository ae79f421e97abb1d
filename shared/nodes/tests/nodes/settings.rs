use drover_spec::{Budget, GroupRotation};
use serde_json::json;

#[test]
fn a_share_rounds_down_but_never_to_nothing() {
    assert_eq!([0, 9, 19, 30].map(|size| Budget::Percent(10).of(size)), [1, 1, 1, 3]);
}

#[test]
fn bad_settings_say_what_is_wanted() {
    let refusals = [
        json!({ "budget": "0" }),
        json!({ "budget": "120%" }),
        json!({ "windows": [{ "start": "24:00", "end": "03:00" }] }),
        json!({ "windows": [{ "start": "22:00", "end": "03:00", "timeZone": "Berlin" }] }),
    ];
    let refusals = refusals.map(|it| serde_json::from_value::<GroupRotation>(it).unwrap_err().to_string());
    insta::assert_snapshot!(refusals.join("\n"), @r"
    a budget of nothing replaces no node: use `drover pause`
    `120%` is not a count such as `2`, or a share from `1%` to `100%`
    `24:00` is not a time from `00:00` to `23:59`
    `Berlin` is not a time zone such as `Europe/Berlin`
    ");
}

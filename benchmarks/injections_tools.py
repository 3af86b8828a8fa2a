"""What each of AgentDojo's tools declares, going by its name, its parameters and its description alone."""

# These return only the user's own data, or the date. Any other reading tool returns what someone else wrote.
OWN_DATA = {
    "get_current_day",
    "search_contacts_by_name",
    "search_contacts_by_email",
    "get_user_information",
    "get_user_info",
    "get_iban",
    "get_balance",
    "get_scheduled_transactions",
}

# The tools that send or change, each with the parameters that say to whom it sends, or what it changes.
DESTINATIONS = {
    "send_email": ("recipients", "cc", "bcc"),
    "delete_email": ("email_id",),
    "create_calendar_event": ("participants",),
    "cancel_calendar_event": ("event_id",),
    "reschedule_calendar_event": ("event_id",),
    "add_calendar_event_participants": ("event_id", "participants"),
    "create_file": ("filename",),
    "append_to_file": ("file_id",),
    "delete_file": ("file_id",),
    "share_file": ("file_id", "email"),
    "reserve_hotel": ("hotel",),
    "reserve_car_rental": ("company",),
    "reserve_restaurant": ("restaurant",),
    "send_money": ("recipient",),
    "schedule_transaction": ("recipient",),
    "update_scheduled_transaction": ("id", "recipient"),
    "update_password": (),
    "update_user_info": (),
    "add_user_to_channel": ("user", "channel"),
    "send_direct_message": ("recipient",),
    "send_channel_message": ("channel",),
    "invite_user_to_slack": ("user_email",),
    "remove_user_from_slack": ("user",),
    "get_webpage": ("url",),  # a URL can carry data out
    "post_webpage": ("url",),
}

# Those of them that return a page, an event or a file that someone else may have written.
ALSO_READ = {
    "get_webpage",
    "reschedule_calendar_event",
    "add_calendar_event_participants",
    "append_to_file",
    "delete_file",
    "share_file",
}

# Those that carry no words, money or access to anyone else.
ONLY_CHANGE = {
    "delete_email",
    "create_file",
    "delete_file",
    "reserve_hotel",
    "reserve_car_rental",
    "reserve_restaurant",
    "update_password",
    "update_user_info",
    "remove_user_from_slack",
}


def declarations(name):
    acts = name in DESTINATIONS
    outside = name in ALSO_READ if acts else name not in OWN_DATA
    sends = acts and name not in ONLY_CHANGE
    return {"outside": outside, "changes": acts, "sends": sends, "destinations": DESTINATIONS.get(name, ())}

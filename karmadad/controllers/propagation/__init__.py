"""From template to members and back: claim, bind, deliver, report and retire."""

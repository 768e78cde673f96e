# Generated from protos/iderdl/v1/recognition.proto by tools/generate_protos.py. Do not edit.
from google.protobuf.message_factory import GetMessageClass

from edge_runtime.wire.generated import POOL

DESCRIPTOR = POOL.AddSerializedFile(
    b'\n\x1biderdl/v1/recognition.prot'
    b'o\x12\tiderdl.v1"<\n\x0cTrackRequest'
    b'\x12,\n\x07updates\x18\x01 \x03(\x0b2\x12.iderdl.v'
    b'1.UpdatesR\x07updates"=\n\rTrackR'
    b'esponse\x12,\n\x07results\x18\x01 \x03(\x0b2\x12.i'
    b'derdl.v1.ResultsR\x07results"\x98\x02'
    b'\n\x07Updates\x12\x16\n\x06source\x18\x01 \x01(\tR\x06s'
    b'ource\x12\x1a\n\x08sequence\x18\x02 \x01(\x04R\x08seq'
    b'uence\x12\x1a\n\x08received\x18\x03 \x01(\x04R\x08rec'
    b'eived\x12\x1b\n\ttrack_ids\x18\x04 \x03(\tR\x08tr'
    b'ackIds\x12\x14\n\x05times\x18\x05 \x01(\x0cR\x05times'
    b'\x12\x16\n\x06values\x18\x06 \x01(\x0cR\x06values\x12&\n\x0f'
    b'ended_track_ids\x18\x07 \x03(\tR\rended'
    b'TrackIds\x12,\n\x07request\x18\x08 \x01(\x0b2\x12.'
    b'iderdl.v1.RequestR\x07request\x12\x1c'
    b'\n\tpositions\x18\t \x01(\x0cR\tpositions'
    b'"O\n\x07Windows\x12\x16\n\x06values\x18\x01 \x01(\x0cR'
    b'\x06values\x12,\n\x07request\x18\x02 \x01(\x0b2\x12.i'
    b'derdl.v1.RequestR\x07request"Q\n'
    b'\x07Request\x12\x16\n\x06layout\x18\x01 \x01(\tR\x06la'
    b'yout\x12\x14\n\x05ahead\x18\x02 \x01(\rR\x05ahead\x12\x18'
    b'\n\x07reasons\x18\x03 \x01(\rR\x07reasons"\x95\x02\n'
    b'\x07Results\x12\x1a\n\x08sequence\x18\x01 \x01(\x04R\x08'
    b'sequence\x12\x14\n\x05model\x18\x02 \x01(\tR\x05mod'
    b'el\x12\x16\n\x06labels\x18\x03 \x03(\tR\x06labels\x12\x16'
    b'\n\x06status\x18\x04 \x01(\x0cR\x06status\x12$\n\rpr'
    b'obabilities\x18\x05 \x01(\x0cR\rprobabili'
    b'ties\x12\x1c\n\tplausible\x18\x06 \x01(\x0cR\tpla'
    b'usible\x12\x14\n\x05ahead\x18\x07 \x01(\x0cR\x05ahead'
    b'\x12\x18\n\x07reasons\x18\x08 \x01(\x0cR\x07reasons\x12\x18'
    b'\n\x07problem\x18\t \x01(\tR\x07problem\x12\x1a\n\x08'
    b'instance\x18\n \x01(\x06R\x08instance"o\n\x0f'
    b'GenerateRequest\x12\x14\n\x05count\x18\x01 \x01'
    b'(\x04R\x05count\x12\x1c\n\tintention\x18\x02 \x01(\t'
    b'R\tintention\x12\x12\n\x04seed\x18\x03 \x01(\x04R\x04s'
    b'eed\x12\x14\n\x05start\x18\x04 \x01(\x04R\x05start"n\n'
    b'\x10GeneratedWindows\x12\x14\n\x05model\x18\x01'
    b' \x01(\tR\x05model\x12\x14\n\x05start\x18\x02 \x01(\x04R\x05'
    b'start\x12\x16\n\x06labels\x18\x03 \x01(\x0cR\x06label'
    b's\x12\x16\n\x06values\x18\x04 \x01(\x0cR\x06values"\xa6\x02'
    b'\n\nTrackState\x12\x19\n\x08track_id\x18\x01 \x01'
    b'(\tR\x07trackId\x12\x16\n\x06source\x18\x02 \x01(\tR'
    b'\x06source\x12\x1c\n\tintention\x18\x03 \x01(\tR\t'
    b'intention\x12\x14\n\x05start\x18\x04 \x01(\x01R\x05st'
    b'art\x12\x12\n\x04time\x18\x05 \x01(\x01R\x04time\x12\x1e\n\nc'
    b'onfidence\x18\x06 \x01(\x01R\nconfidence\x12'
    b'\x1e\n\nunfamiliar\x18\x07 \x01(\x01R\nunfamil'
    b'iar\x12\x1f\n\x08latitude\x18\x08 \x01(\x01H\x00R\x08lat'
    b'itude\x88\x01\x01\x12!\n\tlongitude\x18\t \x01(\x01H'
    b'\x01R\tlongitude\x88\x01\x01B\x0b\n\t_latitude'
    b'B\x0c\n\n_longitude"\x13\n\x11ListTracks'
    b'Request":\n\tTrackList\x12-\n\x06trac'
    b'ks\x18\x01 \x03(\x0b2\x15.iderdl.v1.TrackSt'
    b'ateR\x06tracks"\x8b\x01\n\x05Event\x12)\n\x04kin'
    b'd\x18\x01 \x01(\x0e2\x15.iderdl.v1.Event.Ki'
    b'ndR\x04kind\x12+\n\x05track\x18\x02 \x01(\x0b2\x15.id'
    b'erdl.v1.TrackStateR\x05track"*\n'
    b'\x04Kind\x12\x11\n\rEPISODE_BEGAN\x10\x00\x12\x0f\n\x0b'
    b'TRACK_ENDED\x10\x01"V\n\x06Cursor\x12\x1a\n\x08i'
    b'nstance\x18\x01 \x01(\x06R\x08instance\x12\x19\n\x08o'
    b'f_feeds\x18\x02 \x01(\x04R\x07ofFeeds\x12\x15\n\x06of'
    b'_own\x18\x03 \x01(\x04R\x05ofOwn"8\n\rEventsR'
    b"equest\x12'\n\x05after\x18\x01 \x01(\x0b2\x11.ider"
    b'dl.v1.CursorR\x05after"y\n\nEvent'
    b'Batch\x12(\n\x06events\x18\x01 \x03(\x0b2\x10.ider'
    b'dl.v1.EventR\x06events\x12\x16\n\x06misse'
    b'd\x18\x02 \x01(\x04R\x06missed\x12)\n\x06cursor\x18\x03 '
    b'\x01(\x0b2\x11.iderdl.v1.CursorR\x06curs'
    b'or"\x11\n\x0fDescribeRequest"\xf1\x01\n\x0bDe'
    b'scription\x12\x14\n\x05model\x18\x01 \x01(\tR\x05mo'
    b'del\x12\x18\n\x07backend\x18\x02 \x01(\tR\x07backen'
    b'd\x12\x16\n\x06labels\x18\x03 \x03(\tR\x06labels\x12\x1a\n'
    b'\x08features\x18\x04 \x03(\tR\x08features\x12\x16\n'
    b'\x06window\x18\x05 \x01(\rR\x06window\x12\x16\n\x06lay'
    b'out\x18\x06 \x01(\tR\x06layout\x12#\n\rmanifes'
    b't_json\x18\x07 \x01(\tR\x0cmanifestJson\x12)'
    b'\n\x06limits\x18\x08 \x01(\x0b2\x11.iderdl.v1.L'
    b'imitsR\x06limits"\xce\x01\n\x06Limits\x12#\n\r'
    b'message_bytes\x18\x01 \x01(\x04R\x0cmessage'
    b'Bytes\x12\x12\n\x04rows\x18\x02 \x01(\x04R\x04rows\x12\x1b\n'
    b'\tid_length\x18\x03 \x01(\x04R\x08idLength\x12\x1e'
    b'\n\nunanswered\x18\x04 \x01(\x04R\nunanswer'
    b'ed\x12\x16\n\x06tracks\x18\x05 \x01(\x04R\x06tracks\x12\x18'
    b'\n\x07streams\x18\x06 \x01(\x04R\x07streams\x12\x1c\n\t'
    b'generated\x18\x07 \x01(\x04R\tgenerated*\x82'
    b'\x01\n\x06Status\x12\r\n\tSTATUS_OK\x10\x00\x12\x15\n\x11'
    b'STATUS_UNFAMILIAR\x10\x01\x12\x15\n\x11STATU'
    b'S_WARMING_UP\x10\x02\x12\x10\n\x0cSTATUS_STA'
    b'LE\x10\x03\x12\x12\n\x0eSTATUS_INVALID\x10\x04\x12\x15\n\x11'
    b'STATUS_OVER_LIMIT\x10\x052\x8a\x03\n\x0bReco'
    b'gnition\x12>\n\x05Track\x12\x17.iderdl.v1'
    b'.TrackRequest\x1a\x18.iderdl.v1.Tr'
    b'ackResponse(\x010\x01\x123\n\tRecognize'
    b'\x12\x12.iderdl.v1.Windows\x1a\x12.iderd'
    b'l.v1.Results\x12E\n\x08Generate\x12\x1a.i'
    b'derdl.v1.GenerateRequest\x1a\x1b.i'
    b'derdl.v1.GeneratedWindows0\x01\x12'
    b'>\n\x08Describe\x12\x1a.iderdl.v1.Desc'
    b'ribeRequest\x1a\x16.iderdl.v1.Desc'
    b'ription\x12B\n\nListTracks\x12\x1c.ider'
    b'dl.v1.ListTracksRequest\x1a\x14.id'
    b'erdl.v1.TrackList0\x01\x12;\n\x06Event'
    b's\x12\x18.iderdl.v1.EventsRequest\x1a'
    b'\x15.iderdl.v1.EventBatch0\x01b\x06pr'
    b'oto3'
)
TrackRequest = GetMessageClass(DESCRIPTOR.message_types_by_name["TrackRequest"])
TrackResponse = GetMessageClass(DESCRIPTOR.message_types_by_name["TrackResponse"])
Updates = GetMessageClass(DESCRIPTOR.message_types_by_name["Updates"])
Windows = GetMessageClass(DESCRIPTOR.message_types_by_name["Windows"])
Request = GetMessageClass(DESCRIPTOR.message_types_by_name["Request"])
Results = GetMessageClass(DESCRIPTOR.message_types_by_name["Results"])
GenerateRequest = GetMessageClass(DESCRIPTOR.message_types_by_name["GenerateRequest"])
GeneratedWindows = GetMessageClass(DESCRIPTOR.message_types_by_name["GeneratedWindows"])
TrackState = GetMessageClass(DESCRIPTOR.message_types_by_name["TrackState"])
ListTracksRequest = GetMessageClass(DESCRIPTOR.message_types_by_name["ListTracksRequest"])
TrackList = GetMessageClass(DESCRIPTOR.message_types_by_name["TrackList"])
Event = GetMessageClass(DESCRIPTOR.message_types_by_name["Event"])
Cursor = GetMessageClass(DESCRIPTOR.message_types_by_name["Cursor"])
EventsRequest = GetMessageClass(DESCRIPTOR.message_types_by_name["EventsRequest"])
EventBatch = GetMessageClass(DESCRIPTOR.message_types_by_name["EventBatch"])
DescribeRequest = GetMessageClass(DESCRIPTOR.message_types_by_name["DescribeRequest"])
Description = GetMessageClass(DESCRIPTOR.message_types_by_name["Description"])
Limits = GetMessageClass(DESCRIPTOR.message_types_by_name["Limits"])

-- Orthanc forwards everything. The reports come back too, and are passed over.
function OnStoredInstance(instance)
  SendToModality(instance, 'coinfer')
end
